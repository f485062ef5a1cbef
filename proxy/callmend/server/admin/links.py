"""Signed links. Each opens one approval, and nothing else, to whoever holds it."""

import base64
import hashlib
import hmac
import os
import secrets

from callmend.core.ports import State
from callmend.observe.webhook_events import SignedLink
from callmend.server.admin.token import given_token, stored_secret
from callmend.server.config import Config, Options, secret

_KEY = "admin:links"


class Links:
    """A link needs no time limit of its own: its approval can be answered once, and only until it expires."""

    def __init__(self, state: State, options: Options, config: Config) -> None:
        self._state = state
        self._base = config.public_url or str(options.address)
        self._webhook = secret(config.approvals.webhook_env)

    async def sign(self, approval_id: str) -> SignedLink:
        """A browser sends no fragment, so the token reaches neither an access log nor a preview of the link."""
        token = await self._token(approval_id)
        page = f"{self._base}/admin/approve#{token}"
        return SignedLink(page, f"{self._base}/admin/api/approvals/{approval_id}", token)

    async def _token(self, approval_id: str) -> str:
        # The stored part makes the key hard to guess. The others keep someone who can read the store from signing,
        # and let the operator revoke every link by changing either.
        parts = (await stored_secret(self._state, _KEY), self._webhook or "", given_token())
        key = hashlib.sha256(os.fsencode("\n".join(parts))).digest()
        signature = hmac.digest(key, approval_id.encode(), "sha256")[:24]
        return f"{approval_id}.{base64.urlsafe_b64encode(signature).decode()}"

    async def approval_of(self, token: bytes) -> str | None:
        """The id of the approval that `token` was signed for."""
        approval_id, dot, _ = token.decode("latin-1").partition(".")
        if not (self._webhook and dot):
            return None
        is_signed = secrets.compare_digest(token, (await self._token(approval_id)).encode())
        return approval_id if is_signed else None
