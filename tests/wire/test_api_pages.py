"""The policies on the two APIs' pages do what the pages say."""

import re
from pathlib import Path

import pytest

from callmend.core.calls import Tool
from tests.support.policy import judge, load

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "tool", "arguments", "action"),
    [
        ("responses", "shell", {"commands": ["git status"]}, "allow"),
        ("responses", "shell", {"commands": ["ls", "git push"]}, "deny"),
        ("responses", "apply_patch", {"type": "delete_file", "path": "../x"}, "deny"),
        ("responses", "computer", {"actions": [{"type": "type", "text": "x"}]}, "approve"),
        ("messages", "bash", {"command": "ls"}, "allow"),
        ("messages", "str_replace_based_edit_tool", {"command": "view", "path": "/etc/passwd"}, "deny"),
        ("messages", "browser", {"member": "navigate"}, "approve"),
    ],
)
def test_the_example_policy(tmp_path, page, tool, arguments, action):
    [text] = re.findall(r"```yaml\n(.*?)```", (DOCS / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL)
    assert judge(load(tmp_path, text), Tool(tool, kind="builtin"), arguments).action == action
