"""Numbers and amounts as invoices print them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from steps.payables.formats.page.currencies import SIGN
from steps.payables.formats.page.dates import DATE
from steps.payables.formats.page.layout import fold

_DIGITS = (
    r"[1-9]\d{0,2}(?P<group>[ '.,])\d{3}(?:(?P=group)\d{3}){0,2}(?:(?!(?P=group))[.,]\d{1,6})?"
    r"|[1-9]\d?(?:,\d\d){1,4},\d{3}(?:\.\d\d)?"  # Lakhs and crores.
    r"|\d{1,14}(?:[.,]\d{1,6})?"
)
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<minus>^- ?|(?<![\w.,-])-)?"
    rf"(?:(?P<before>{SIGN}) ?(?P<inner>- ?)?|(?<![\w/])(?<!\d[.,'])(?<!\w-))"
    rf"(?P<digits>{_DIGITS})(?![.,/]?\d|-\w)(?P<whole>[.,]--?)?(?P<trailing>-(?= |$))?"
    rf"(?:(?P<percent> ?%)| ?(?P<after>{SIGN})(?! ?\d+[.,]\d)|(?!\w))(?(open)(?P<close>\))?)(?P<credit> ?CR\b)?"
)


class Number(NamedTuple):
    value: Decimal
    start: int
    end: int
    sign: str | None
    """The currency's sign or code, if one is printed with it."""
    percent: bool
    money: bool
    """Whether it is spelt as only amounts are: with cents or a currency."""


def decimal_mark(text: str) -> str | None:
    """The decimal mark that the document's amounts use, if they agree."""
    points, commas = (len(re.findall(rf"\d[{mark}]\d\d(?![\d.,/-])", _without_dates(text))) for mark in ".,")
    if not points and not commas and re.search(r"JPY|KRW|¥", text):
        return "."
    return "." if points > 3 * commas else "," if commas > 3 * points else None


def find_numbers(text: str, mark: str | None) -> Iterator[Number]:
    """Leaves out dates, and a number such as 1.200 where there is no `mark` to say what it means."""
    for match in _NUMBER.finditer(_without_dates(text)):
        if (value := _read(match["digits"], mark)) is not None:
            sign, percent = match["before"] or match["after"], bool(match["percent"])
            money = not percent and bool(sign or match["whole"] or re.search(r"[.,]\d\d$", match["digits"]))
            negative = any(match.group("minus", "inner", "trailing", "credit")) or (match["close"] and money)
            yield Number(-value if negative else value, match.start(), match.end(), sign, percent, money)


def printed_values(text: str) -> set[Decimal]:
    """Every number, without its sign. In "2 150.00" the space may or may not part two of them."""
    mark = decimal_mark(text)
    spellings = (text, text.replace(" ", "  "))
    return {abs(number.value) for each in spellings for number in find_numbers(each, mark) if not number.percent}


def _without_dates(text: str) -> str:
    letters = list(text)
    for match in DATE.finditer(fold(text)):
        letters[match.start() : match.end()] = "_" * len(match[0])
    return "".join(letters)


def _read(digits: str, mark: str | None) -> Decimal | None:
    marks = re.findall(r"[ '.,]", digits)
    *whole, last = re.split(r"[ '.,]", digits)
    if not marks or marks[-1] in " '" or marks.count(marks[-1]) > 1:
        return Decimal("".join(whole) + last)
    if len(marks) == 1 and len(last) == 3 and len(whole[0]) <= 3 and int(whole[0]) and marks[0] != mark:
        return Decimal(whole[0] + last) if mark else None
    return Decimal(f"{''.join(whole)}.{last}")
