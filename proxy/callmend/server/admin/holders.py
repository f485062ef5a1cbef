"""Who holds the token that an admin request brings, and what they may see and answer."""

import os
import secrets
from dataclasses import dataclass

from callmend.core.calls import Caller
from callmend.jsontext import as_text
from callmend.server.admin.links import Links
from callmend.server.admin.token import OFF, admin_token
from callmend.server.config import ADMIN, LINK, ApproverConfig, Config, secret
from callmend.store import Store
from callmend.wire.errors import ApiError

_WHERE = "It is CALLMEND_ADMIN_TOKEN or, if that is unset, the end of the link that `callmend serve` prints."


@dataclass(frozen=True, slots=True)
class Holder:
    """The admin, a named approver, or whoever has the link to one approval."""

    name: str
    approver: ApproverConfig | None = None
    linked: str | None = None  # the id of that approval

    @property
    def is_admin(self) -> bool:
        return self.approver is None and self.linked is None

    def may_answer(self, approval_id: str, owner: Caller | None) -> bool:
        """`owner` made the call. Where that is not known, an approver who is limited to some owners may not."""
        if self.linked is not None:
            return approval_id == self.linked
        if self.approver is None or not (self.approver.callers or self.approver.attributes):
            return True
        if owner is None or (self.approver.callers and owner.name not in self.approver.callers):
            return False
        return all(_has(owner, name, wanted) for name, wanted in self.approver.attributes.items())

    def signature(self, typed: str | None) -> str:
        """The name for the audit record. A name that was typed never stands there alone."""
        if self.approver or not typed:
            return self.name
        return f"{typed} ({self.name})"


def _has(owner: Caller, attribute: str, wanted: object) -> bool:
    """Compares as text, since an attribute from a header is text even where the config has a number."""
    allowed = wanted if isinstance(wanted, list) else [wanted]
    return attribute in owner.attributes and as_text(owner.attributes[attribute]) in map(as_text, allowed)


class Holders:
    def __init__(self, store: Store, config: Config, links: Links) -> None:
        self._store = store
        self._links = links
        self._approvers = [(os.fsencode(secret(each.token_env) or ""), each) for each in config.approvers]
        self._admin_token: str | None = None

    async def identify(self, authorization: str) -> Holder:
        """Raises ApiError for a token that is nobody's."""
        self._admin_token = self._admin_token or await admin_token(self._store)
        scheme, _, token = authorization.encode("latin-1").partition(b" ")
        if scheme.lower() == b"bearer" and (holder := await self._holder(token.strip())):
            return holder
        if self._admin_token is None and not self._approvers:
            raise ApiError(503, "admin_off", f"The admin routes are off. {OFF}")
        raise ApiError(401, "invalid_admin_token", f"Send the admin token as `Authorization: Bearer`. {_WHERE}")

    async def _holder(self, token: bytes) -> Holder | None:
        if self._admin_token and secrets.compare_digest(token, os.fsencode(self._admin_token)):
            return Holder(ADMIN)
        for own, approver in self._approvers:
            if secrets.compare_digest(token, own):
                return Holder(approver.name, approver=approver)
        if approval_id := await self._links.approval_of(token):
            return Holder(LINK, linked=approval_id)
        return None
