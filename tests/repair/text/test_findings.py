"""Which calls in text are meant, which are doubtful, and which a policy leaves as text."""

import pytest

from callmend.core.calls import Shaping, Tool
from callmend.policy.judging.rulebook import Rulebook
from callmend.repair.text import Scanner
from callmend.repair.toolbox import Toolbox
from tests.support.policy import load
from tests.support.text_calls import TOOLBOX, is_doubtful, outcome

CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'


@pytest.mark.parametrize(
    "lead",
    [
        "Example usage:\n\n",
        "**Usage:**\n",
        "_Usage_ : ",
        "Here it is: 👇\n\n---\n",
        "Here it is. 👇\n",
        "Voici l'appel\u00a0:\n",
        "呼び出しはこうです：",
        "እንደዚህ፦\n",
        "ដូចនេះ៖\n",
        "इस तरहः\n",
        "Step 1:" + "\n" * 500,
        "## How to call it\n\n",
        "I won't run it.\n",
        "Here is an example.\n",
        f"1. Back up.\n    {CALL}\n2. Check.\n",
        f"Like `{CALL}`. So.\n",
        "<|channel|>commentary<|message|>Like this:<|end|>",
    ],
)
def test_a_call_that_is_presented_is_doubtful(lead):
    assert len(outcome(lead + CALL)[1]) == 1
    assert is_doubtful(lead + CALL)


@pytest.mark.parametrize(
    "lead",
    [
        "",
        "Let me check.\n\n",
        "Plan: check Oslo. ",
        "**Checking now!**\n",
        "我查一下",
        "मैं देखता हूँ।\n",
        f"<think>I could write:\n{CALL}\nSo:</think>\n",
        f"I could write:\n{CALL}\nYes.</think>\n",
        f"{CALL}\n\n",
    ],
)
def test_a_call_that_ends_the_reply_is_meant(lead):
    assert outcome(f"{lead}{CALL}\n<|im_end|>\n")[1]
    assert not is_doubtful(f"{lead}{CALL}\n<|im_end|>\n")


@pytest.mark.parametrize(
    "text",
    [
        f"{CALL}\nNow the next.\n{CALL}",
        f"First the forecast {CALL}\nThen more.\n{CALL}",
        f"{CALL}<|channel|>commentary<|message|>That is how.<|end|>",
        'The template is:\n<tool_call>{"name": <name>, "arguments": <arguments>}</tool_call>',
    ],
)
def test_one_doubt_covers_the_whole_reply(text):
    assert is_doubtful(text)


@pytest.mark.parametrize(
    ("blocks", "doubtful"),
    [
        ([CALL, "That is how."], True),
        (["Usage:", CALL], True),
        ([CALL, "\n", CALL], False),
        (["Usage:", "None."], False),
    ],
)
def test_a_doubt_spans_the_blocks_of_a_reply(blocks, doubtful):
    scanner = Scanner(TOOLBOX)
    for block in blocks:
        scanner.feed(block)
        scanner.close()
    assert scanner.doubtful == doubtful


def test_a_tool_whose_text_calls_are_off_keeps_the_reply_as_text():
    off = Tool("wipe", shaping=Shaping(text_calls=False))
    toolbox = Toolbox([Tool("weather"), off])
    wipe = CALL.replace("weather", "Wipe")
    for text, count in (CALL, 1), (wipe, 0), ("wipe()", 0), (f"{CALL}\nNext.\n{wipe}", 0):
        scanner = Scanner(toolbox)
        shown = scanner.feed(text)
        rest, calls = scanner.close()
        assert (shown + rest, len(calls)) == ("" if count else text, count)
    assert toolbox.reads_text
    assert not Toolbox([off]).reads_text


@pytest.mark.parametrize(
    ("policy", "counts"),
    [
        ("text_calls: off", {"weather": False, "wipe": False}),
        ("tools: {wi*: {text_calls: off}}", {"weather": True, "wipe": False}),
        ("text_calls: off\ntools: {weather: {text_calls: on}}", {"weather": True, "wipe": False}),
    ],
)
def test_a_policy_turns_text_calls_off(tmp_path, policy, counts):
    toolbox = Rulebook(load(tmp_path, policy), [Tool("weather"), Tool("wipe")]).toolbox
    assert {name: tool.shaping.text_calls for name, tool in toolbox.tools.items()} == counts
