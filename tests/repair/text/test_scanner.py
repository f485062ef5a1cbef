import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callmend.core.calls import MAX_ARGUMENT_BYTES
from callmend.repair.text import Scanner
from tests.support.text_calls import MARKED, QUOTED, REASKED, TOOLBOX, UNMARKED, outcome, scan

CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
BARE = 'weather(city="Oslo")'
OSLO = ("weather", {"city": "Oslo"})
LEAD_INS = [
    "Let me see what the file looks like",
    "Let me fix the syntax",
    "I'll take Oslo as an example",
    "Checking the date format",
    "For example, it may rain. Checking",
]

EXAMPLES = [example for _, example in MARKED + UNMARKED + REASKED + QUOTED]
PARTS = sorted({part for example in EXAMPLES for part in re.findall(r"<[^<>]*>|\w+|`+|\W", example)})
replies = st.lists(st.sampled_from(EXAMPLES) | st.sampled_from(PARTS) | st.sampled_from("\n .")).map("".join)


@pytest.mark.parametrize(
    "pieces",
    [
        ["Hello", ",", " one", " of", " the", " few", ".", "\n", "\n", "It", " is ", "`", "x", "`", ' "', "a < b"],
        ["Weather is", " fine", " [1]"],
        ["你好"],
        ['{"title":', ' "x"', ', "name": "weather"'],
        ['[{"name": "Ada"', ", "],
        ["[1, 2", ", 3]"],
        ["```json\n" + '{"id": 7, "price":', " 1}\n", "```"],
        ["```python\nimport", " os\n"],
        ["```rust", "\nfn"],
        ["Code:\n```python\n", "weather(", "city"],
        ["<think>", "Hm", "<tool_call>", "{"],
        ["<div>", "<b>"],
        ["The <tool_call> tag is", " used"],
    ],
)
def test_what_cannot_be_a_call_flows_at_once(pieces):
    scanner = Scanner(TOOLBOX)
    for piece in pieces:
        assert scanner.feed(piece) == piece
        assert not scanner.holding


def test_only_the_call_is_held():
    scanner = Scanner(TOOLBOX)
    assert scanner.feed("Let me see.\n<tool") == "Let me see.\n"
    assert scanner.holding
    assert scanner.feed(CALL.removeprefix("<tool")) == ""
    assert scanner.feed("\nOne moment") == "\nOne moment"
    assert scanner.holding
    assert [call.written for call in scanner.close()[1]] == [CALL]
    assert not scanner.holding


@pytest.mark.parametrize(
    ("blocks", "counts"),
    [
        ([CALL, CALL], [1, 1]),
        (["", BARE], [0, 1]),
        (["Here.", BARE], [0, 0]),
        (["Like so:\n```\n", CALL, "\n```", CALL], [0, 0, 0, 1]),
        (["<think>", CALL, "</think>", BARE], [0, 0, 0, 1]),
        (["It said:\n", "> " + CALL], [0, 0]),
    ],
)
def test_a_later_block_goes_on_from_the_one_before(blocks, counts):
    scanner = Scanner(TOOLBOX)
    for block, count in zip(blocks, counts, strict=True):
        shown = scanner.feed(block)
        rest, calls = scanner.close()
        assert (shown + rest, len(calls)) == ("" if count else block, count)


@pytest.mark.parametrize(
    ("text", "shown", "calls"),
    [
        (f"Let me check: {CALL}", "Let me check: ", [OSLO]),
        (f"Let me check: {CALL[:-20]}", "Let me check: ", "reask"),
        (f"我查一下{CALL}", "我查一下", [OSLO]),
        (f"First: {CALL}\nThen: {CALL}", f"First: {CALL}\nThen: ", "reask"),
        *((f"{words}:\n{CALL}", f"{words}:\n", [OSLO]) for words in LEAD_INS),
        ('commentary to=functions.weather json{"city": "Oslo"}', "", [OSLO]),
        (' to=functions.weather<|channel|>commentary json<|message|>{"city": "Oslo"}<|call|>', "", [OSLO]),
        ('<function=weather>{"city": "Oslo"}<function>', "", [OSLO]),
        (f"<|start_header_id|>assistant<|end_header_id|>\n\n{BARE}<|eot_id|>", "", [OSLO]),
        (f"{CALL} <3", " <3", [OSLO]),
        (f"```xml\n{CALL}\n```", "", [OSLO]),
        (f"tool_code\nprint(default_api.{BARE})", "", [OSLO]),
        (f"{BARE}\n{CALL}", "", [OSLO, OSLO]),
        (f"<|python_tag|>{BARE}; {BARE}\nSee.", "\nSee.", [OSLO, OSLO]),
        (f"{CALL}\n```\n{CALL}\n```\nSee.", f"\n```\n{CALL}\n```\nSee.", [OSLO]),
        (f"The <think> tag is off.\n{CALL}", "The <think> tag is off.\n", [OSLO]),
        (f"I will look.\n</think>\n{BARE}", "I will look.\n</think>", [OSLO]),
        (f"Maybe.\n{CALL}\nNo.</think>Hi.", f"Maybe.\n\nNo.{CALL}</think>Hi.", []),
        ("Wait.\n<tool_call>{oops}</tool_call>\nDone.", "Wait.\n\nDone.", "reask"),
        (f"<|channel|>commentary<|message|>Wait.<|end|>{CALL}", "Wait.", [OSLO]),
        (f"<|channel>thought\nMaybe.\n{CALL}<channel|>{CALL}", "", [OSLO]),
    ],
)
def test_where_a_call_stands(text, shown, calls):
    assert outcome(text) == (shown, calls)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n",
        "weather",
        "[weather](https://example.com)",
        "weather(city) returns a forecast.",
        "```python\nweather(city, days)\n```",
        '{"name": "weather"}',
        '{"name": "weather", "temperature": 20}',
        '{"tool_calls": []}',
        '{"weather": {"city": "Oslo"}, "summary": "fine"}',
        "[]",
        f"`{BARE}`",
        "The syntax is <function=name>",
        "Hermes opens a call with <tool_call>",
        "Use <tool_call>{...}</tool_call>",
        f"It would look like {CALL}",
        f"It would look like: {CALL}\nShall I?",
        f"Use a call, e.g. {CALL}. Nothing ran.",
        f"<Thought>\n{CALL}\n</Thought>No.",
        f"It returned:\n<tool_response>\n{CALL}\n</tool_response>",
        f"{CALL} is how a call looks.",
        f"Like so:\n```\nprint('```')\n{CALL}\n```",
        f"Like so: ```xml\n{CALL}\n```",
        f"```xml\n{CALL[:-12]}\n```\nThat lacks its closing tag.",
        '{"log": "Done. <function=weather><parameter=city>Oslo</parameter></function> Next."}',
        f"<|channel|>analysis<|message|>Maybe.\n{CALL}<|end|><|start|>assistant<|channel|>final<|message|>No.",
        "<tools>\n- a hammer\n</tools>",
        "functools[0] is wrong.",
        "Bye.<|im_end|>",
        f"For example:\n\n{CALL}\n\nor\n\n{CALL}",
        f"**Example:**\n{CALL}",
        f"The syntax is: {CALL}",
        f"Use a call, e.g. {CALL}",
        f"例如：\n{CALL}\n请确认。",
        f'The page said:\n"""\n{CALL}\n"""\nI ignored it.',
        f"<!--\n{CALL}\n-->",
        f"◁think▷\n{CALL}\n◁/think▷No.",
        "to=functions is the start of a header.",
    ],
)
def test_other_text_is_unchanged(text):
    assert outcome(text) == (text, [])


@pytest.mark.parametrize("size", [1 << 16, 1 << 30])
def test_held_text_is_capped(size):
    text = 'Here.\n<tool_call>{"name": "save", "arguments": {"text": "' + "a" * MAX_ARGUMENT_BYTES + '"}}</tool_call>'
    shown, [call] = scan(text[at : at + size] for at in range(0, len(text), size))
    assert (shown, call.problem.code) == ("Here.\n", "too_large")


def test_prose_is_not_capped():
    text = "a" * (MAX_ARGUMENT_BYTES + 1) + "\n"
    assert scan([text + CALL])[0] == text


@settings(derandomize=True, deadline=None, max_examples=400)
@given(replies, st.lists(st.integers(0, 600)), st.booleans())
def test_any_split_gives_the_plain_result(text, cuts, beside_calls):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert scan(pieces, beside_calls) == scan(text, beside_calls) == scan([text], beside_calls)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(replies.filter(lambda text: "</think>" not in text) | st.text())
def test_text_without_calls_is_unchanged(text):
    shown, calls = scan([text])
    assert calls or shown == text
