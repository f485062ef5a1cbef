"""Who is asking, for one request."""

from dataclasses import dataclass

from callmend.core.calls import Caller


@dataclass(frozen=True, slots=True)
class Context:
    request: str  # the id that the response and the audit record show
    api: str
    caller: Caller
    model: str
    # The user that the request's own body names. It keeps state apart, and no policy or limit sees it.
    api_user: str | None = None
    named_by_key: bool = False  # the caller is not configured, and its name is the hash of the key that it sent
    fallback: str = ""  # the model that is asked when the attempts are spent

    @property
    def is_named(self) -> bool:
        """Whether anything tells this person from the caller's other users."""
        return bool(self.caller.user or self.api_user)
