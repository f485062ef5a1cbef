"""Announces a new approval to a webhook, in a form that Slack accepts."""

import html
import logging

import aiohttp

from callmend.jsontext import dumps
from callmend.ledger.approvals import Approval
from callmend.observe.terminal import printable, printable_json

log = logging.getLogger("callmend")

_SECONDS = 10
_SHOWN = 2500  # Slack takes 3,000 characters in a block


def message(approval: Approval) -> bytes:
    arguments = printable_json(approval.arguments)
    if len(arguments) > _SHOWN:
        arguments = f"{arguments[:_SHOWN]}… (cut: see all of it in the queue before you approve)"
    who = approval.caller + (f" for {approval.user}" if approval.user else "")
    lines = [
        f"{printable(approval.tool, 200)} needs approval ({printable(who, 200)})",
        arguments,
        f"callmend approvals approve {approval.id}",
    ]
    # Plain text, so that nothing a model wrote becomes a link or a mention.
    blocks = [{"type": "section", "text": {"type": "plain_text", "text": line, "emoji": False}} for line in lines]
    text = html.escape("\n".join(lines), quote=False)
    return dumps({"text": text, "mrkdwn": False, "unfurl_links": False, "blocks": blocks})


async def announce(url: str | None, approval: Approval) -> None:
    log.info("A call waits for approval: callmend approvals approve %s", approval.id)
    if url is None:
        return
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_SECONDS), trust_env=True) as session,
            session.post(
                url, data=message(approval), headers={"content-type": "application/json"}, allow_redirects=False
            ) as response,
        ):
            failure = f"status {response.status}" if response.status >= 300 else ""
    except (aiohttp.ClientError, TimeoutError) as error:
        failure = type(error).__name__  # its text may have the URL, which is a secret
    if failure:
        log.warning("The webhook did not take approval %s (%s). It is still in the queue.", approval.id, failure)
