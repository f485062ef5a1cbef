"""How each agent is started, and how its model would fix a file, run a command and read a file."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.replies import Says, calls, new_id, responses

KEY = "made-up-key"
PROMPT = "Fix the failing test."
BUG, FIX = "a - b", "a + b"
PATCH = f"*** Begin Patch\n*** Update File: calc.py\n@@\n-    return {BUG}\n+    return {FIX}\n*** End Patch\n"


@dataclass
class Agent:
    package: str
    program: str  # within node_modules
    arguments: list
    environment: dict
    fix: Callable  # from the file's path to the replies that fix it
    run: Callable  # from a command to a reply
    read: Callable  # from a path to a reply
    files: dict = field(default_factory=dict)  # in its home


def script(source):
    """Codex's default model has one tool, which takes JavaScript."""
    call = {"type": "custom_tool_call", "id": new_id("ctc_"), "call_id": new_id("call_"), "status": "completed"}
    return responses(Says()) | {"output": [call | {"namespace": "functions", "name": "exec", "input": source}]}


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code",
        "@anthropic-ai/claude-code-linux-x64/claude",
        ["-p", PROMPT, "--allowedTools", "Bash,Read,Edit,Write", "--output-format", "stream-json", "--verbose"],
        {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        fix=lambda path: [
            calls("Read", {"file_path": path}),
            calls("Edit", {"file_path": path, "old_string": BUG, "new_string": FIX}),
        ],
        run=lambda command: calls("Bash", {"command": command}, text="Running it.", thinks="I will run it."),
        read=lambda path: calls("Read", {"file_path": path}),
    ),
    "codex": Agent(
        "@openai/codex",
        ".bin/codex",
        ["exec", "-s", "danger-full-access", "-c", "approval_policy=never", PROMPT],  # must not displace run's own -c
        {"OPENAI_API_KEY": KEY},
        fix=lambda path: [script(f"text(await tools.apply_patch({json.dumps(PATCH)}))")],
        run=lambda command: script(f"text(await tools.exec_command({{cmd: {json.dumps(command)}}}))"),
        read=lambda path: script(f"const cmd = 'cat {path}'; text(await tools.exec_command({{cmd}}))"),
        files={".codex/config.toml": "check_for_update_on_startup = false\n[analytics]\nenabled = false\n"},
    ),
    "opencode": Agent(
        "opencode-ai",
        "opencode-linux-x64/bin/opencode",
        ["run", PROMPT],
        {"OPENAI_API_KEY": KEY, "OPENAI_MODEL": "scripted", "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_PURE": "1"},
        fix=lambda path: [
            calls("read", {"filePath": path}),
            calls("edit", {"filePath": path, "oldString": BUG, "newString": FIX}),
        ],
        run=lambda command: calls("bash", {"command": command}),
        read=lambda path: calls("read", {"filePath": path}),
    ),
    "qwen": Agent(
        "@qwen-code/qwen-code",
        ".bin/qwen",
        ["--yolo", "--output-format", "stream-json", "-p", PROMPT],
        {"OPENAI_API_KEY": KEY, "OPENAI_MODEL": "scripted"},
        fix=lambda path: [
            calls("read_file", {"file_path": path}),
            calls("edit", {"file_path": path, "old_string": BUG, "new_string": FIX}),
        ],
        run=lambda command: calls("run_shell_command", {"command": command}),
        read=lambda path: calls("tool_call", {"name": "monitor", "arguments": {"command": f"cat {path}"}}),
    ),
}
