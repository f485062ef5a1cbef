"""The policies for the two APIs' own tools do what the manual says."""

import re
from pathlib import Path

import pytest

from callmend.core.calls import Tool
from tests.support.policy import judge, load

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("api", "tool", "arguments", "action"),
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
def test_the_example_policy(tmp_path, api, tool, arguments, action):
    text = re.search(rf"(?s)### Tool names on {api.title()}\n.*?```yaml\n(.*?)```", PAGE)[1]
    assert judge(load(tmp_path, text), Tool(tool, kind="builtin"), arguments).action == action
