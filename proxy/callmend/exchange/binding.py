"""Binds a request's tools to the policy in force, and again when that is edited while the request runs."""

import asyncio
from typing import Protocol

from callmend.core.calls import Caller
from callmend.policy.judging.access import AccessCache
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.policy import Policy
from callmend.wire.offer import Offer, Offers
from callmend.wire.request import Request

_INLINE_BYTES = 64 * 1024  # past this, tools are compiled in a thread


class InForce:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.offers = Offers()
        self.access = AccessCache(policy)


class Policies(Protocol):
    current: InForce


class Binding:
    def __init__(self, request: Request, policies: Policies, caller: Caller) -> None:
        self._caller = caller
        self._request = request
        self._policies = policies

    @property
    def policy(self) -> Policy:
        return self._policies.current.policy

    async def show_tools(self) -> None:
        """Makes the request's tools what the model is to see. They then stay so: signed reasoning depends on them."""
        self._request.find_late_tools()
        self._in_force = self._policies.current
        offer = await self._offer(self._in_force)
        self._rulebook = offer.rulebook
        self._request.accept(offer)
        if offer.rulebook.hidden:
            self._request.history.hide(offer.rulebook.hidden)

    async def rulebook(self) -> Rulebook:
        """The same object for as long as the policy is not edited."""
        while self._in_force is not self._policies.current:
            self._in_force = self._policies.current
            tools = [declared.tool for declared in self._request.offer.declared.values()]
            access = self._in_force.access.of(self._caller)
            self._rulebook = await asyncio.to_thread(Rulebook, self._in_force.policy, tools, access)
        return self._rulebook

    async def _offer(self, in_force: InForce) -> Offer:
        key = self._request.offer_key()
        access = in_force.access.of(self._caller)
        offer = in_force.offers.get((key, access))
        if offer is None:
            size = len(key[2]) + len(key[3])
            if size < _INLINE_BYTES:
                offer = self._request.make_offer(in_force.policy, access)
            else:
                offer = await asyncio.to_thread(self._request.make_offer, in_force.policy, access)
            in_force.offers.put((key, access), offer, size)
        return offer
