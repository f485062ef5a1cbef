"""How each family of models marks a call. To add a format, add a row here and one in docs/text-calls.md."""

import re
from dataclasses import dataclass

from callmend.repair.text.cursor import Token

NAME = r"([\w.\-/]{1,128})"
_GAP = r"\s{0,16}"
_QUOTED = r"[\"']([^\"'<>\n]{1,128})[\"']"
_KEY = r"([^<>\n]{1,128})"
_DSML = r"[｜|]{1,2}DSML[｜|]{1,2} ?"
_SPACE = rf"(?:{_DSML}|[a-z]{{1,16}}:)?"  # the namespace of an XML-like tag
_CHANNEL = r"(?:<\|channel\|>\w{1,16})?"
# Harmony's header at the start of a reply, when its first tokens were in the prompt or have been stripped.
_BARE_HEADER = rf"(?:(?:assistant)?commentary )?to=functions\.{NAME}"


@dataclass(frozen=True, slots=True)
class Format:
    """A call's markers, as regular expressions. What stands between them may be in any notation.

    A group in `opens` or `label` is the tool's name, and its arguments come next.
    """

    opens: str
    closes: str = ""
    label: str = ""
    always_closed: bool = True  # whatever precedes the closing marker is part of the call


def _tag(name: str, always_closed: bool = True) -> Format:
    return Format(f"<{name}>", f"</{name}>", always_closed=always_closed)


def _pairs(*tags: str) -> dict[str, str]:
    return {f"<{case(tag)}>": f"</{case(tag)}>" for tag in tags for case in (str.lower, str.title, str.upper)}


def _deepseek(words: str) -> str:
    return f"<[｜|]{words.replace(' ', '[▁_ ]')}[｜|]>"


FORMATS = {
    "hermes": _tag(f"{_SPACE}tool_call"),
    "sections": _tag(f"{_SPACE}(?:tool_calls|function_calls)"),
    "dsml": _tag(f"{_DSML}calls"),
    "longcat": _tag("longcat_tool_call"),
    "nemotron": _tag("TOOLCALL"),
    "function_call": _tag("function_call", always_closed=False),
    "qwen_tools": Format(rf"<tools>(?={_GAP}[\[{{])", "</tools>"),
    "function_tag": Format(f"<function={NAME}[>=]?", ">?</?function>"),
    "invoke": Format(f"<{_SPACE}invoke name={_QUOTED} ?>", f"</{_SPACE}invoke>"),
    "llama": Format(r"<\|python_(?:tag|start)\|>", r"<\|python_end\|>", always_closed=False),
    "mistral": Format(
        r"\[TOOL_CALLS\]",
        label=rf"{NAME}{_GAP}(?:\[CALL_ID\]\w{{1,64}})?\[ARGS\]",
        always_closed=False,
    ),
    "deepseek": Format(
        _deepseek("tool calls? begin"),
        _deepseek("tool calls? end"),
        rf"function{_deepseek('tool sep')}{NAME}|{NAME}{_deepseek('tool sep')}",
    ),
    "kimi": Format(
        r"<\|tool_calls?_section_begin\|>",
        r"<\|tool_calls?_section_end\|>",
        rf"{NAME}(?::\d{{1,8}})?{_GAP}<\|tool_call_argument_begin\|>",
    ),
    "harmony": Format(
        rf"(?:(?:<\|start\|>assistant{_CHANNEL}|<\|channel\|>\w{{1,16}}) to={NAME}|{_BARE_HEADER}){_CHANNEL}"
        r"(?: ?<\|constrain\|> ?\w{1,16}| \w{1,16})? ?(?:<\|message\|>)?",
        r"<\|call\|>",
        always_closed=False,
    ),
    "gemma": Format(r"<\|tool_call>", r"<tool_call\|>", r"call:([\w.\-/:]{1,128})"),
    "function_gemma": Format("<start_function_call>", "<end_function_call>"),
    "gemini": Format(r"```tool_(?:code|calls?)(?=\s)", "```"),
    "gemini_tag": _tag("tool_code"),
    "granite": Format(r"<\|tool_calls?\|>", r"<\|/tool_calls?\|>", always_closed=False),
    "phi": Format(rf"functools ?(?=\[{_GAP}\{{)", always_closed=False),
    "lfm": Format(r"<\|tool_call_start\|>", r"<\|tool_call_end\|>"),
    "internlm": Format(rf"<\|action_start\|>{_GAP}<\|plugin\|>", r"<\|action_end\|>"),
    "command": Format(r"<\|START_ACTION\|>", r"<\|END_ACTION\|>"),
    "apertus": Format(r"<\|tools_prefix\|>", r"<\|tools_suffix\|>"),
}

# Every place where a marker may start. It may stop too often, but never too late.
MARKER_START = r"[<\[`◁]|\bf[unctols]{0,8} ?(?:\[|\Z)"

OPENS = Token(*(f"(?P<{name}>{row.opens})" for name, row in FORMATS.items()))
CLOSES = Token(*(row.closes for row in FORMATS.values() if "<" in row.closes))
LABEL = Token(*(row.label for row in FORMATS.values() if row.label), NAME)

ARGUMENTS = Token(r"\[ARGS\]")  # Mistral's, when a server has taken only the [TOOL_CALLS] before the name

# Tokens of a chat template. They go with the call that they stand beside, but do not mark one.
STRAY = Token(
    r"<\|(?:im_start|start)\|>(?:assistant)?",
    r"<\|(?:im_end|eot_id|eom_id|eot|eom|end|endoftext|end_of_text|return|observation)\|>",
    r"<\|start_header_id\|>assistant<\|end_header_id\|>|<\|(?:assistant_end|END_OF_TURN_TOKEN)\|>|<SPECIAL_12>",
    r"<\|channel\|>final<\|message\|>|<channel\|>",
    _deepseek("end of sentence"),
    r"</s>|<end_of_turn>|<turn\|>|<start_function_response>|<\|tool_response>",
    rf"tool_code(?={_GAP}print\()",  # Gemini's fence, without its backticks
)

# Channels that may come before a call: reasoning, or (as `commentary`) a word to the user.
ASIDE = Token(r"<\|channel\|>(analysis|commentary)<\|message\|>", r"<\|channel>thought")
ASIDE_END = Token(r"<\|end\|>", r"<\|start\|>", r"<channel\|>")

PASSAGE = Token(OPENS.source, STRAY.source, ASIDE.source)

# A fence that may hold a call. One for any other language is code.
FENCE = Token(r"```(?:json[c5l]?|JSON|py(?:thon)?|xml|html|js|javascript|(?:plain)?text|function(?:_calls?)?)?")

# What may stand around or before a tool's name in Python.
PRINT = Token(rf"print\({_GAP}(?={NAME}\()")
NAMESPACES = ("functions", "default_api", "tools")


@dataclass(frozen=True, slots=True)
class Parameter:
    """The tags around one unquoted value. The groups of `opens` are its key and whether it is a string."""

    opens: str
    closes: str
    framed: bool = False  # the value stands on lines of its own


PARAMETERS = {
    "qwen": Parameter(f"<parameter={_KEY}>", "</parameter>", framed=True),
    "invoke": Parameter(f'<{_SPACE}parameter name={_QUOTED}(?: string="(true|false)")? ?>', f"</{_SPACE}parameter>"),
    "glm": Parameter(f"<arg_key>{_KEY}</arg_key>{_GAP}<arg_value>", "</arg_value>"),
}
PARAMETER = Token(*(f"(?P<{name}>{row.opens})" for name, row in PARAMETERS.items()))
PARAMETER_END = Token(*(row.closes for row in PARAMETERS.values()))

# Gemma's quotes. Nothing between them is escaped.
QUOTE_TOKENS = ('<|"|>', "<escape>")

# The keys of a call written as JSON.
NAME_KEYS = {"name", "tool", "tool_name", "function", "function_name", "function_call", "recipient_name", "action"}
ARGUMENT_KEYS = {"arguments", "parameters", "args", "params", "input", "tool_input", "tool_args", "action_input"}
ARGUMENT_KEYS |= {"kwargs"}
WRAPPER_KEYS = {"tool_calls", "tool_call", "tool_uses", "function_calls", "function_call", "functionCall", "function"}
IGNORED_KEYS = {"type", "id", "index", "call_id", "tool_call_id"}
KEYS = NAME_KEYS | ARGUMENT_KEYS | WRAPPER_KEYS | IGNORED_KEYS

# Opening and closing tags between which a call is only thought of, or only shown.
REASONING = {
    **_pairs("think", "thinking", "thought", "reasoning", "reflection", "scratchpad", "seed:think", "mm:think"),
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "◁think▷": "◁/think▷",
}
QUOTING = REASONING | _pairs("code", "pre", "blockquote", "example", "tool_response", "tool_result")
QUOTING |= {"<!--": "-->"}
REASONING_END = Token(*map(re.escape, REASONING.values()))

# The words that announce an example, and those with which a model announces its own next step.
_EXAMPLE = re.compile(
    r"\b(?:for (?:example|instance)|(?:is|s|as) an example|example call|looks? like (?:this|so)|(?:format|syntax) is"
    r"|would (?:look|write|be written|be(?=:)))\b|\A\W*(?:examples?|format|syntax)\W*\Z|\beg\b|例如|示例|比如|格式如下",
    re.IGNORECASE,
)
_INTENT = re.compile(r"\b(?:let me|let['’]s|I['’]ll|I (?:will|need|am)|I['’]m|now)\b|我来|让我|我将", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?。！？\n>]")


def announces_example(text: str) -> bool:
    """Whether `text` ends by saying that what follows is only shown."""
    text = text.rstrip("*, \t\r\n").lower().replace("e.g.", "eg:")
    sentence = _SENTENCE_END.split(text)[-1]
    return sentence.endswith((":", "：")) and bool(_EXAMPLE.search(sentence)) and not _INTENT.search(sentence)


def captured(found: re.Match[str]) -> list[str]:
    """The groups that took part in a match."""
    return [group for group in found.groups() if group is not None]
