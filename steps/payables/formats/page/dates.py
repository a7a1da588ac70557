"""Dates as invoices print them, and whether the day or the month comes first."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import Literal, NamedTuple

from steps.payables.formats.page.currencies import US_ADDRESS
from steps.payables.formats.page.layout import Text

Order = Literal["day first", "month first"]
EITHER: frozenset[Order] = frozenset({"day first", "month first"})

_MONTH_NAMES = (
    "january januar janner janvier januari enero gennaio jan janv ene gen",
    "february februar fevrier februari febrero febbraio feb febr fev fevr",
    "march marz maerz mars maart marzo mar mrz mrt",
    "april avril abril aprile apr avr abr",
    "may mai mei mayo maggio mag",
    "june juni juin junio giugno jun giu",
    "july juli juillet julio luglio jul juil lug",
    "august aout augustus agosto aug ago",
    "september septembre septiembre setiembre settembre sep sept set",
    "october oktober octobre octubre ottobre oct okt ott",
    "november novembre noviembre nov",
    "december dezember decembre diciembre dicembre dec dez dic",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTH = "|".join(sorted(_MONTHS, key=len, reverse=True))
_YEAR = r"(?:19|20)\d\d"

DATE = re.compile(
    rf"(?<!\w)(?<!\d[.,/-])(?:(?P<y1>{_YEAR})(?P<s1>[-/.])(?P<m1>\d\d?)(?P=s1)(?P<d1>\d\d?)"
    rf"|(?P<first>\d\d?) ?(?P<separator>[-/.]) ?(?P<second>\d\d?) ?(?P=separator) ?(?P<y2>{_YEAR}|\d\d)"
    rf"|(?P<d3>\d\d?)(?:st|nd|rd|th|er|o|°)?[ ./-]{{0,2}}(?:de |of )?(?P<m3>{_MONTH})"
    rf"(?:[ .,/-]{{0,3}}(?:del? )?(?P<y3>{_YEAR})|[-/](?P<y5>\d\d))"
    rf"|(?P<m4>{_MONTH})\.? ?(?P<d4>\d\d?)(?:st|nd|rd|th)?[ ,]{{1,3}}(?P<y4>{_YEAR}))(?!\d|[./]\d)"
)
"""Matches a date in text that has been through `fold`."""

_DAY_FIRST_LANGUAGE = re.compile(r"\b(?:rechnung|gutschrift|factuur|creditnota|facture|avoir|factura|fattura)")
_DAY_FIRST_COUNTRY = re.compile(
    r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|United Kingdom|Ireland|Germany|France|Netherlands|Belgium|Switzerland"
    r"|Austria|Spain|Italy|Australia|New Zealand|India)\b"
)


class Printed(NamedTuple):
    text: str
    day_first: date | None
    month_first: date | None
    separator: str | None = None
    """Set when the order of day and month is not evident from the form."""

    def read(self, order: Order) -> date | None:
        return self.day_first if order == "day first" else self.month_first

    def meant(self, orders: Collection[Order]) -> set[date]:
        return set(filter(None, map(self.read, orders))) or self.readings

    @property
    def readings(self) -> set[date]:
        return {each for each in (self.day_first, self.month_first) if each}


def find_dates(folded: str) -> Iterator[Printed]:
    return (printed for match in DATE.finditer(folded) if (printed := _read(match)).readings)


def date_at_start(folded: str) -> Printed | None:
    match = DATE.match(folded)
    return printed if match and (printed := _read(match)).readings else None


def evident_orders(text: Text) -> set[Order]:
    """The day-month orders that unambiguous dates, such as 17/03/2026, prove."""
    return {
        "day first" if each.day_first else "month first"
        for each in find_dates(text.folded)
        if not (each.day_first and each.month_first)
    }


def date_orders(text: Text, seller: str | None, tax_id: str | None) -> Collection[Order]:
    """The possible day-month orders, from the other dates or else the seller's country. Both if neither tells."""
    if evident := evident_orders(text):
        return evident
    blocks = [(cell, *cell.column(6)) for cell in text.cells if seller and seller in cell.text]
    address = "\n".join(cell.text for block in blocks for cell in block)
    american = bool(US_ADDRESS.search(address))
    abroad = bool(_DAY_FIRST_COUNTRY.search(address) or re.match("[A-Z]{2}", tax_id or ""))
    language = bool(_DAY_FIRST_LANGUAGE.search(text.folded))
    if american:
        return EITHER if abroad or language else {"month first"}
    # A seller that bills an American customer, or in dollars, may write dates as its customer does.
    if US_ADDRESS.search(text.whole) or re.search(r"\$|\b(?:usd|cad)\b", text.folded):
        return EITHER
    dotted = all(each.separator in (".", None) for each in find_dates(text.folded))
    return {"day first"} if abroad or language or dotted else EITHER


def usual_order(earlier: Iterable[tuple[str, date]], printed: str) -> Order | None:
    """The day-month order of a seller's earlier (printed, posted) dates, if all with this separator agree."""
    separators = {each.separator for each in find_dates(printed)}
    orders: set[Order] = {
        order
        for text, day in earlier
        for each in find_dates(text)
        for order in EITHER
        if each.separator in separators and each.day_first != each.month_first and day == each.read(order)
    }
    return orders.pop() if len(orders) == 1 else None


def _read(match: re.Match[str]) -> Printed:
    year = int(next(filter(None, match.group("y1", "y2", "y3", "y4", "y5"))))
    year += 2000 if year < 100 else 0
    if match["separator"]:
        first, second = int(match["first"]), int(match["second"])
        return Printed(match[0], _day(year, second, first), _day(year, first, second), match["separator"])
    month = int(match["m1"]) if match["m1"] else _MONTHS[match["m3"] or match["m4"]]
    day = _day(year, month, int(match["d1"] or match["d3"] or match["d4"]))
    return Printed(match[0], day, day)


def _day(year: int, month: int, day: int) -> date | None:
    with suppress(ValueError):
        return date(year, month, day)
    return None
