"""Deletes what callmend keeps under the id of a response, when its client deletes the response."""

from callmend.core.calls import Caller
from callmend.core.ports import State
from callmend.ledger import references
from callmend.ledger.provenance import past_name
from callmend.wire.responses import chain


async def delete_response(state: State, caller: Caller, response_id: str) -> None:
    await references.delete(state, caller, [past_name(response_id)])
    for link in await references.delete(state, caller, [chain.link_name(response_id)]):
        await references.delete(state, caller, chain.items_kept_with(link))
