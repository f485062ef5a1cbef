"""Reads the words before a marked call. They can keep a call from being run, but never show that it is meant."""

import re

# The colons of Latin, Chinese, Armenian, Ethiopic, Khmer, Mongolian and Syriac text, and the signs typed for one.
_COLON = re.compile("[:：﹕︓꞉∶˸ː⁚՝։፥፦៖᠄܃-܉꛴\u0903]")
_FULL_STOP = re.compile("[.!?…。！？｡।॥۔؟።។။]")
_POINTER = re.compile("[→↓⬇👇]")
_QUESTION_MARK = re.compile("[?？؟]")
_MARKS = re.compile(r"[\W_ː]*")
_SENTENCE_END = re.compile(r"[.!?。！？\n>]")
_LONGEST_SENTENCE = 400

# The words that announce an example, and those with which a model announces its own next step.
_EXAMPLE = re.compile(
    r"\b(?:for (?:example|instance)|(?:is|s|as) an example|example call|looks? like (?:this|so)|(?:format|syntax) is"
    r"|would (?:look|write|be written|be(?=:)))\b|\A\W*(?:examples?|format|syntax)\W*\Z|\beg\b|例如|示例|比如|格式如下",
    re.IGNORECASE,
)
_INTENT = re.compile(r"\b(?:let me|let['’]s|I['’]ll|I (?:will|need|am)|I['’]m|now)\b|我来|让我|我将", re.IGNORECASE)
# Words that only raise a doubt, so a wrong one costs no more than a question.
_HEDGE = re.compile(
    r"""\b(?:example|would|could|won['’]t|will\ not|like\ (?:this|so)|as\ follows|below)\b
    | beispiel | e[xj]empl[eo] | esempio | voorbeeld | exempel | przykład | örne[kğ] | contoh | \bпример | приклад
    | مثال | उदाहरण | 例 | 예시 | 예를 | 如下 | (?:次|以下)の(?:よう|通り) | 다음과\ 같 | [是为為は]\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)


def announces_example(lead: str) -> bool:
    """Whether `lead` ends by saying outright that what follows is only shown."""
    sentence = _last_sentence(lead.rstrip("*, \t\r\n"))
    return sentence.endswith((":", "：")) and bool(_EXAMPLE.search(sentence)) and not _INTENT.search(sentence)


def presents(lead: str) -> bool:
    """Whether `lead` leads up to what follows, as a colon, a heading or a question does, and a statement does not."""
    lines = [line for line in lead.splitlines() if line.strip()]
    if not lines:
        return False
    marks = _closing_marks(lead)
    if _COLON.search(marks) or _POINTER.search(marks) or _QUESTION_MARK.search(marks):
        return True
    if len(lines) > 1 and _COLON.search(_closing_marks(lines[-2])):
        return True  # one line, such as a remark in brackets, stands between the colon and the call
    if marks and not _FULL_STOP.search(marks):
        return True
    sentence = _last_sentence(lead.removesuffix(marks))
    return bool(_EXAMPLE.search(sentence) or _HEDGE.search(sentence))


def _closing_marks(text: str) -> str:
    """All that follows the last letter or digit."""
    backwards = _MARKS.match(text[::-1])
    assert backwards
    return backwards[0][::-1]


def _last_sentence(text: str) -> str:
    end = text[-_LONGEST_SENTENCE:].lower().replace("e.g.", "eg:")
    return _SENTENCE_END.split(end)[-1]
