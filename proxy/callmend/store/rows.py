"""The small row that is stored beside each audit entry. Filters, totals and pruning read rows, and never entries."""

import msgspec

from callmend.core.events import AuditEntry, Reask

NOT_OFFERED = "(not offered)"  # tool names that the model made up
REASK = "reask"  # in place of an outcome, in the row of a re-ask
PASSED = ("valid", "repaired")


class Traits(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What many calls have in common. The order of the fields is part of the stored format."""

    tool: str
    offered: bool
    model: str
    caller: str
    reason: str = ""  # why the call did not pass
    repairs: tuple[str, ...] = ()  # each rule once
    shadow: str = ""  # the action that a rule in shadow would have taken
    approver: str = ""
    retried: bool = False
    result: str = ""  # of a re-ask

    @property
    def tool_label(self) -> str:
        if self.offered:
            return self.tool
        return NOT_OFFERED


class Row(msgspec.Struct, array_like=True, gc=False):
    """A call or a re-ask. The order of the fields is part of the stored format."""

    id: str
    at: float
    outcome: str
    user: str | None
    request: str
    traits: Traits
    size: int = 0  # bytes of the entry
    schema_id: str = ""
    schema_size: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


encode_row = msgspec.json.Encoder().encode
decode_row = msgspec.json.Decoder(Row).decode


def reason(entry: AuditEntry) -> str:
    """The label for why a call did not pass."""
    if entry.reason:
        return entry.reason
    if entry.problems:
        return entry.problems[0].code
    return entry.action


def searchable(text: str) -> str:
    """As filters compare it: of bounded length, and with no half of a surrogate pair."""
    if text.isascii():
        return text[:200]
    return text[:200].encode(errors="backslashreplace").decode()


def call_row(entry: AuditEntry, size: int, schema_id: str, schema_size: int) -> Row:
    why = ""
    if entry.outcome not in PASSED:
        why = searchable(reason(entry))
    rules: tuple[str, ...] = ()
    if entry.repairs:
        rules = tuple(sorted({repair.rule for repair in entry.repairs}))
    traits = Traits(
        tool=searchable(entry.tool),
        offered=entry.offered,
        model=searchable(entry.model),
        caller=searchable(entry.caller),
        reason=why,
        repairs=rules,
        shadow=entry.shadow.partition(" ")[0],
        approver=searchable(entry.approver),
        retried=entry.retried,
    )
    user = entry.user and searchable(entry.user)
    request = searchable(entry.request)
    return Row(entry.id, entry.at, entry.outcome, user, request, traits, size, schema_id, schema_size)


def reask_row(reask: Reask, row_id: str) -> Row:
    traits = Traits(
        tool=searchable(reask.tool),
        offered=reask.tool != NOT_OFFERED and reask.cause != "unknown_tool",
        model=searchable(reask.model),
        caller=searchable(reask.caller),
        reason=searchable(reask.cause),
        result=reask.result,
    )
    return Row(
        id=row_id,
        at=reask.at,
        outcome=REASK,
        user=reask.user and searchable(reask.user),
        request=searchable(reask.request),
        traits=traits,
        input_tokens=_believable(reask.input_tokens),
        output_tokens=_believable(reask.output_tokens),
    )


def _believable(tokens: int) -> int:
    """The upstream reports these, and an absurd figure must not spoil a sum that others share."""
    if 0 < tokens < 10**9:
        return tokens
    return 0
