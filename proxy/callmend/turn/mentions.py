"""Whether some texts mention a value: as it is, or in another spelling that means the same."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property

from callmend.core.matching import Scalar, SearchedText, Sought, stands_alone, tidy
from callmend.repair.dates import read_date, read_time

_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
_WORD = re.compile(r"[^\W_]+")
_PLAIN_WORDS = re.compile(r"\+?[^\W_][\w ,()-]*")
_GAP = r"[ _,()-]{0,3}+"
_LONGEST_RESPELLED = 200
_SHORTEST_GROUPED = 7  # digits. Fewer with gaps between them are several numbers.
_ENDINGS = "(?:s|es|d|ed|ing)"

_NUMBER = re.compile(r"(?<![\w.,])(-?\d{1,20}+(?:\.\d{1,20})?+)(?:(?![kmb]\b)[a-z]{1,4}\b)?")  # as in 20ft and 3rd
_THOUSANDS = re.compile(r",\d{3}")
_PERCENT = re.compile(r" ?(?:%|percent|per cent)")
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ADDED = {word: number for number, word in enumerate(_SMALL.split())}
_ADDED |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_MULTIPLIED = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 1_000_000}
_NUMBER_WORD = "|".join(sorted([*_ADDED, *_MULTIPLIED], key=len, reverse=True))
_IN_WORDS = re.compile(rf"\b(?:{_NUMBER_WORD})(?:[ -](?:{_NUMBER_WORD})\b){{0,8}}\b")

_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_LONGEST_DATE = 30
_CLOCK = re.compile(r"(?<![\d:])\d\d?(?::\d\d){0,2}(?: ?[ap]\.?m\b)?")
_ISO_MOMENT = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)?[t ]?(?P<time>\d\d:\d\d(?::\d\d)?)?(?P<zone>z|[-+]\d\d:\d\d)?")

_NEGATION = re.compile(
    r"\b(?:no|not|non|never|without|dont|doesnt|isnt|wont|disable|exclude|skip)\b(?:\W+\w+){0,2}\W+$"
)
_SWITCHED_OFF = re.compile(r"\W+(?:is |to )?(?:off|false|no|disabled)\b")


class Mentions:
    def __init__(self, texts: Iterable[str]) -> None:
        self._text = "\n;\n".join(map(_folded, texts))
        self._searched = SearchedText(self._text)

    def has(self, value: Scalar, times: int = 1) -> bool:
        """A value that is to serve several `times` must be written out that often."""
        if isinstance(value, str):
            value = _folded(value)
        if times > 1 and self._text.count(str(value)) < times:
            return False
        if Sought(value).is_in(self._searched):
            return True
        if isinstance(value, str):
            return self._has_respelled(value) or self._has_moment(value)
        return Decimal(str(value)) in self._numbers

    def has_any(self, values: Iterable[Scalar]) -> bool:
        return any(map(self.has, values))

    def names_choice(self, choice: str) -> bool:
        """Whether the words of an enum's member are there, give or take an ending: "in detail" names `detailed`."""
        words = _words(choice)
        if not words or any(len(word) < 3 for word in words):
            return False
        stems = [re.sub(rf"(?<=\w{{3}}){_ENDINGS}$", "", word) for word in words]
        return self._has_pattern(_GAP.join(rf"{re.escape(stem)}e?{_ENDINGS}?" for stem in stems))

    def says_of(self, name: str) -> set[bool]:
        """What is said of the switch with this name: "with a garage" is true of `has_garage`, "no garage" is false."""
        said = set()
        for word in _words(name):
            if len(word) < 4:
                continue
            for match in re.finditer(rf"\b{re.escape(word.removesuffix('s'))}{_ENDINGS}?\b", self._text):
                before = self._text[max(0, match.start() - 60) : match.start()]
                denied = _NEGATION.search(before) or _SWITCHED_OFF.match(self._text, match.end())
                said.add(not denied)
        return said

    def _has_respelled(self, value: str) -> bool:
        """`six_months` for "six months", `4722334455` for "(47) 22-33-44-55", and an address that was dictated."""
        if len(value) > _LONGEST_RESPELLED:
            return False
        if "@" in value:
            return self._has_pattern(re.escape(value.replace("@", " at ").replace(".", " dot ")))
        if not _PLAIN_WORDS.fullmatch(value):
            return False
        if value.isdecimal() and len(value) < _SHORTEST_GROUPED:
            return value == str(int(value)) and Decimal(value) in self._numbers
        return self._has_pattern(_GAP.join("".join(_WORD.findall(value))))

    def _has_pattern(self, pattern: str) -> bool:
        return any(stands_alone(self._text, *match.span()) for match in re.finditer(pattern, self._text))

    def _has_moment(self, value: str) -> bool:
        """Whether `value` is a date or a time in ISO form, and each of its parts is mentioned in some form."""
        moment = _ISO_MOMENT.fullmatch(value)
        if not moment or not (moment["date"] or moment["time"]):
            return False
        if moment["date"] and moment["date"] not in self._dates:
            return False
        if moment["time"] and read_time(moment["time"]) not in self._times:
            return False
        zone = moment["zone"]
        if zone in ("z", "+00:00"):
            return self._has_pattern("utc|gmt")
        return zone is None or zone in self._text

    @cached_property
    def _numbers(self) -> set[Decimal]:
        """Those in words, those with a unit, and percentages as fractions."""
        in_digits = [(match, Decimal(match[1])) for match in _NUMBER.finditer(self._text)]
        in_words = [(match, _number_in_words(match[0])) for match in _IN_WORDS.finditer(self._text)]
        found = set()
        for match, number in in_digits + in_words:
            if stands_alone(self._text, *match.span()) and not _THOUSANDS.match(self._text, match.end()):
                found.add(number)
                if _PERCENT.match(self._text, match.end()):
                    found.add(number.scaleb(-2))
        return found

    @cached_property
    def _dates(self) -> set[str | None]:
        return {read_date(phrase) for year in _YEAR.finditer(self._text) for phrase in self._phrases_around(year)}

    def _phrases_around(self, year: re.Match[str]) -> Iterator[str]:
        """The few words that end with a year, and those that start with it."""
        before = self._text[max(0, year.start() - _LONGEST_DATE) : year.end()]
        for word in list(_WORD.finditer(before))[-4:]:
            yield before[word.start() :]
        after = self._text[year.start() : year.end() + _LONGEST_DATE]
        if day := re.match(r"\d{4}\D\d\d?\D\d\d?日?", after):
            yield day[0]

    @cached_property
    def _times(self) -> set[str]:
        return set(filter(None, map(read_time, set(_CLOCK.findall(self._text)))))


def _folded(text: str) -> str:
    """Backslashes and apostrophes join what they touch: `C:\\Users` is not in `C:\\Users\\ana`, nor `S` in "it's"."""
    return _APOSTROPHE.sub("", tidy(text)).replace("\\", "/").casefold()


def _words(name: str) -> list[str]:
    """The words of a name in snake_case, camelCase or plain text."""
    return _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _number_in_words(phrase: str) -> Decimal:
    thousands = 0
    rest = 0
    for word in re.split("[ -]", phrase):
        if word in _ADDED:
            rest += _ADDED[word]
        elif _MULTIPLIED[word] < 1000:
            rest = (rest or 1) * _MULTIPLIED[word]
        else:
            thousands += (rest or 1) * _MULTIPLIED[word]
            rest = 0
    return Decimal(thousands + rest)
