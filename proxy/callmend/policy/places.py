"""`${workspace}` and `${policy}` in a boundary: folders that differ from one machine to the next."""

import glob
import os
from pathlib import Path

DEFAULT_WORKSPACE = "/workspace"


def fill(text: str, policy_file: Path | None, *, is_glob: bool = False) -> str:
    """Raises ValueError."""
    if "${workspace}" in text:
        text = text.replace("${workspace}", _literal(_workspace(), is_glob))
    if "${policy}" in text:
        if policy_file is None:
            raise ValueError("${policy} needs a policy that is a file")
        text = text.replace("${policy}", _literal(os.path.abspath(policy_file), is_glob))
    return text


def _workspace() -> str:
    given = os.environ.get("CALLMEND_WORKSPACE", DEFAULT_WORKSPACE).strip()
    if not given or "*" in given or "?" in given:
        raise ValueError("CALLMEND_WORKSPACE is empty, or holds a wildcard\nset it to the project's folder")
    if given.startswith("/") or given[1:2] == ":":  # as the client's machine writes it
        return given.rstrip("/") or "/"
    return os.path.abspath(os.path.expanduser(given))


def _literal(path: str, is_glob: bool) -> str:
    return glob.escape(path) if is_glob else path
