"""Reads dates and times that have one reading. A missing day, century, time or zone is never supplied."""

import re
import unicodedata
from datetime import date, time

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {short: number for number, name in enumerate(_NAMES.split(), 1) for short in (name, name[:3])} | {"sept": 9}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_YEAR, _DAY, _WORD = r"(?P<year>[12]\d{3})", r"(?P<day>\d\d?)", r"(?P<month>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?P<weekday>mon|tue|wed|thu|fri|sat|sun)(?:s?day|nesday|rsday|urday)?,? )?"
_DATES = [
    re.compile(form, re.ASCII)
    for form in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월] ?{_DAY} ?[日号號일]",
        rf"{_WEEKDAY}{_WORD} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",
        rf"{_WEEKDAY}{_DAY}(?:st|nd|rd|th)?(?: of | |-){_WORD},?[ -]{_YEAR}",
        # Both orders are tried, so that 03/04/2025 has two readings and 25/12/2025 has one.
        rf"{_DAY}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_YEAR}",
        rf"(?P<month>\d\d?)(?P<mark>[-/.]){_DAY}(?P=mark){_YEAR}",
    )
]
_BETWEEN = re.compile(r"t|,? (?:at )?")
_TIME = re.compile(
    r"(\d\d?)(?::(\d\d)(?::(\d\d)(\.\d+)?)?)?(?: ?([ap])\.?m\.?)?(?: ?(z|utc|[-+]\d\d:?\d\d))?", re.ASCII
)
_PRECISE = re.compile(r":\d\d:|[-+z]|utc")
_LONGEST = 80


def read_date(text: str) -> str | None:
    return _only({day for day, rest in _dates(text) if not rest})


def read_date_time(text: str) -> str | None:
    """A time with neither seconds nor a zone is too far from what was asked for: the model may know the zone."""
    clocks = ((day, rest[gap.end() :]) for day, rest in _dates(text) if (gap := _BETWEEN.match(rest)))
    return _only({f"{day}T{read}" for day, clock in clocks if _PRECISE.search(clock) and (read := read_time(clock))})


def read_time(text: str) -> str | None:
    if not (match := _TIME.fullmatch(_plain(text))):
        return None
    hours, minutes, seconds, fraction, half, zone = match.groups("")
    hour = int(hours)
    if half and 1 <= hour <= 12:
        hour %= 12
        if half == "p":
            hour += 12
    elif half or not minutes or len(hours) == 1:  # `3:30` may be in the afternoon
        return None
    try:
        clock = time(hour, int(minutes or 0), int(seconds or 0))
    except ValueError:
        return None
    if not zone:
        return f"{clock}{fraction}"
    if zone.isalpha():
        return f"{clock}{fraction}Z"
    offset = f"{zone[:3]}:{zone[-2:]}"
    # `10:00-11:00` is a span of time. A zone follows the seconds, or is written as `-0500`.
    may_end_a_span = (not seconds and ":" in zone) or offset[1:] > f"{clock:%H:%M}"
    if offset.startswith("-") and may_end_a_span:
        return None
    return f"{clock}{fraction}{offset}"


def _dates(text: str) -> list[tuple[str, str]]:
    """Each date that `text` could start with, and the text after it."""
    text = _plain(text)
    matches = (match for form in _DATES if (match := form.match(text)))
    return [(day, text[match.end() :]) for match in matches if (day := _day(match.groupdict()))]


def _day(fields: dict[str, str]) -> str | None:
    try:
        day = date(int(fields["year"]), _MONTHS.get(fields["month"]) or int(fields["month"]), int(fields["day"]))
    except ValueError:
        return None
    return str(day) if _WEEKDAYS[day.weekday()].startswith(fields.get("weekday") or "") else None


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()) if len(text) <= _LONGEST else ""


def _only(readings: set[str]) -> str | None:
    return readings.pop() if len(readings) == 1 else None
