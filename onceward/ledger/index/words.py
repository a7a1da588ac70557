"""The text that a search looks in, and the terms that it looks for."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from onceward.base.errors import InvalidInputError

DAY = 86400
MAX_TERMS = 8
CONTENT_LENGTH = 400
"""How much of an input, or of arguments and their preview, is searched."""

_MOST_VALUES = 100
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DATES = {
    r"(\d{4})-(\d\d)-(\d\d)": (1, 2, 3),
    r"(\d\d?)\.(\d\d?)\.(\d{4})": (3, 2, 1),
    rf"(\d\d?) ({_MONTH}),? (\d{{4}})": (3, 2, 1),
    rf"({_MONTH}) (\d\d?),? (\d{{4}})": (3, 1, 2),
}
"""Each form that a page shows, with the groups of its year, month and day."""
_TERM = re.compile("|".join([r'"[^"]+"', *(rf"{each}(?!\S)" for each in _DATES), r"\S+"]))
_ID = re.compile(r"(?:(run)_([a-z2-7]{16})|(call|apr)_([a-z2-7]{16})_([0-9]{1,9}))")


@dataclass(frozen=True)
class Term:
    text: str
    day: float | None = None
    """If it is a date: when that day begins, in UTC."""
    run_id: str | None = None
    """If it is the id of a run, a call or an approval: the run's."""


def normalize(text: str) -> str:
    """The text without case, accents or anything that a column could refuse, so that `muller` finds `Müller`."""
    if not (text.isascii() and text.isprintable()):
        letters = (each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
        text = "".join(each if each.isprintable() else " " for each in letters)
    return " ".join(text.casefold().split())


def words_of(*names: str | None, content: Any = None) -> str:
    """`names` in full, and the first values of `content`."""
    values = " ".join(dict.fromkeys(islice(_values(content), _MOST_VALUES)))[:CONTENT_LENGTH]
    return normalize(" ".join(dict.fromkeys(filter(None, (*names, values)))))


def terms_of(search: str, now: float) -> list[Term]:
    """Split at spaces, except within double quotes or a date."""
    found = list(dict.fromkeys(each[0] for each in _TERM.finditer(normalize(search))))
    if len(found) > MAX_TERMS:
        raise InvalidInputError(f"A search takes at most {MAX_TERMS} words. Put a phrase in double quotes.")
    return [_term(each, now) for each in found]


def _term(text: str, now: float) -> Term:
    if re.fullmatch(r'"[^"]+"', text):
        return Term(text[1:-1])
    if known := _ID.fullmatch(text):
        return Term(text, run_id=f"run_{known[2] or known[4]}")
    if text in ("today", "yesterday"):
        return Term(text, day=(now // DAY - (text == "yesterday")) * DAY)
    for pattern, groups in _DATES.items():
        if found := re.fullmatch(pattern, text):
            year, month, day = (int(x) if x.isdecimal() else _MONTHS.index(x[:3]) + 1 for x in found.group(*groups))
            with suppress(ValueError):  # It may be an invoice's number.
                return Term(text, day=datetime(year, month, day, tzinfo=UTC).timestamp())
    return Term(text)


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)[:CONTENT_LENGTH]
