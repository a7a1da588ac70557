"""Reads an invoice off its page. A value is given only where there is one candidate for it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal, TypeVar

from steps.payables.formats.page import heading
from steps.payables.formats.page.accounts import find_accounts
from steps.payables.formats.page.audit import audit
from steps.payables.formats.page.captions import find_entries
from steps.payables.formats.page.currencies import code_of, currencies_meant, stated_currencies
from steps.payables.formats.page.dates import EITHER, Order, Printed, date_orders, evident_orders
from steps.payables.formats.page.layout import Text, fold
from steps.payables.formats.page.lines import find_lines
from steps.payables.formats.page.numbers import decimal_mark, find_numbers
from steps.payables.formats.page.parties import find_seller
from steps.payables.formats.page.sums import adjustments, find_sums
from steps.payables.formats.page.terms import days_to_pay, find_due_dates, find_terms
from steps.payables.invoice import Proposal

T = TypeVar("T")

_RATE = r"(?<![\d.,])(?:[1-9]\d?(?:[.,]\d+)?) ?%"
_TAX = r"\b(?:vat|tax|gst|ust|mwst|umsatzsteuer|mehrwertsteuer|tva|btw|iva)\b"
_TAXED = re.compile(rf"{_TAX}.{{0,20}}{_RATE}|{_RATE}.{{0,12}}{_TAX}")


@dataclass
class PageReading:
    values: Proposal = field(default_factory=Proposal)
    doubts: list[str] = field(default_factory=list)
    """Why a value is missing."""
    warnings: list[str] = field(default_factory=list)
    """What a person should see, whoever reads the values."""
    numbers: list[str] = field(default_factory=list)
    """Every candidate for the number, as `days` are for the date."""
    days: set[date] = field(default_factory=set)

    def only(self, candidates: Collection[T], what: str) -> T | None:
        if len(candidates) == 1:
            return next(iter(candidates))
        listed = " or ".join(sorted(map(str, candidates))[:5])
        self.doubts.append(f"Its {what} could be {listed}." if candidates else f"No {what} was found on its page.")
        return None


def read_page(text: Text, usual: Order | None = None) -> PageReading:
    """Read a page's values and audit the rest of it. `usual` is how the seller has written its dates before."""
    if text.blank:
        return PageReading(doubts=["It is a scan or a picture, with no text to read. Key it in."])
    if text.recognised:
        return PageReading(doubts=["It is a scan, and a scanner's reading of it is not trusted. Key it in."])
    reading = read_values(text, usual)
    audited = audit(text, reading.values)
    reading.warnings += audited.leftovers
    reading.values.printed_numbers = audited.numbers
    return reading


def read_values(text: Text, usual: Order | None = None) -> PageReading:
    """Read a page's values, without auditing the rest of it."""
    reading = PageReading()
    values = reading.values
    titles = heading.find_titles(text)
    numbers = heading.find_invoice_numbers(text, credit="credit_note" in titles)
    reading.numbers = list(numbers)
    values.number = reading.only(reading.numbers, "invoice number")
    values.seller, values.seller_tax_id = find_seller(text)
    _read_dates(text, set(heading.find_issue_dates(text, numbers.values())[:20]), usual, reading)
    if not values.seller:
        reading.doubts.append("Its page does not make clear who the seller is.")
    if len(orders := heading.find_orders(text)) > 1:
        reading.warnings.append(f"It quotes more than one order: {', '.join(orders[:5])}.")
    elif orders:
        values.order_reference = orders[0]
    values.accounts = find_accounts(text)[:20]
    _read_amounts(text, reading)
    values.kind = _kind(titles, reading)
    return reading


def _read_dates(text: Text, issued: set[Printed], usual: Order | None, reading: PageReading) -> None:
    values = reading.values
    values.terms = find_terms(text)
    due, period = find_due_dates(text, values.terms), days_to_pay(values.terms)
    spans = {
        order: {(last - first).days for first in _days(issued, {order}) for last in _days(due, {order})}
        for order in evident_orders(text) or EITHER
    }
    # It falls due after the period of its terms, and never before it is issued.
    orders: Collection[Order] = {order for order in spans if period in spans[order]} or {
        order for order in spans if any(days >= 0 for days in spans[order])
    }
    if len(orders) != 1 or len(evident_orders(text)) > 1:
        orders = date_orders(text, values.seller, values.seller_tax_id)
    if usual and len(orders) > 1 and not evident_orders(text):
        orders = {usual}
    values.printed_date = min((each.text for each in issued if each.separator), default=None)
    reading.days = _days(issued, orders)
    values.issue_date = reading.only(reading.days, "issue date")
    if due:
        values.due_date = reading.only(_days(due, orders), "due date")


def _days(printed: set[Printed], orders: Collection[Order]) -> set[date]:
    return {day for each in printed for day in each.meant(orders)}


def _read_amounts(text: Text, reading: PageReading) -> None:
    values, mark = reading.values, decimal_mark(text.whole)
    entries = find_entries(text, mark)
    signs = [each.sign for each in entries if each.sign and each.role in ("gross", "total", "due")]
    stated = stated_currencies(text)
    meant = currencies_meant(text, signs) if signs or not stated else set()
    agreed = stated & meant or stated | set(filter(code_of, meant)) if stated else meant
    if (currency := reading.only(agreed, "currency")) and not code_of(currency):
        reading.doubts.append(f"Its page does not say which currency {currency} stands for.")
    else:
        values.currency = currency
    if values.currency:
        entries = [each for each in entries if code_of(each.sign) in (None, values.currency)]
    lines = find_lines(text, mark)
    line_total = sum((line.net for line in lines if line.net), Decimal(0)) if lines else None
    printed = {abs(x.value) for row in text.rows for x in find_numbers(row.text, mark) if x.money}
    sums = find_sums(entries, printed, line_total, taxed=bool(_TAXED.search(text.folded)))
    values.net, values.tax, values.total = sums.net, sums.tax, sums.total
    values.prepaid, values.rounding, values.payable = sums.prepaid, sums.rounding, sums.payable
    reading.doubts += sums.doubts
    if line_total is not None and sums.net is not None and (steps := adjustments(entries, line_total, sums.net)):
        values.lines, (values.allowances, values.charges) = lines, steps


def _kind(titles: dict[str, str], reading: PageReading) -> Literal["invoice", "credit_note"] | None:
    if "credit_note" not in titles:
        return "invoice" if titles or reading.numbers else None
    if fold(titles["credit_note"]).startswith("gutschrift") and (reading.values.total or 0) >= 0:
        reading.warnings.append('A "Gutschrift" can be a credit note or a self-billed invoice.')
        return None
    return "credit_note"
