"""Checks values that were read off a page: by rules, by a model, or by a person keying in a scan."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from connectors.erp.normalization import loose, strict
from steps.payables.formats.page.accounts import is_iban, looks_like_iban
from steps.payables.formats.page.audit import audit
from steps.payables.formats.page.currencies import currencies_meant
from steps.payables.formats.page.dates import date_orders, find_dates
from steps.payables.formats.page.layout import Text, fold, plain
from steps.payables.formats.page.numbers import printed_values
from steps.payables.formats.page.rules import read_values
from steps.payables.formats.page.terms import due_by
from steps.payables.formats.xml import complete_totals
from steps.payables.invoice import REQUIRED, Invoice, Proposal
from steps.payables.money import figure
from steps.payables.validation import validate_invoice

_NAMES = {
    "number": "invoice number",
    "issue_date": "issue date",
    "due_date": "due date",
    "kind": "kind (invoice or credit note)",
    "seller_tax_id": "VAT id",
    "order_reference": "order",
    "net": "net amount",
    "prepaid": "prepayment",
    "payable": "amount to pay",
}
_AMOUNTS = ("net", "tax", "total", "prepaid", "rounding", "payable", "allowances", "charges")


@dataclass(frozen=True)
class CheckedProposal:
    invoice: Invoice | None
    """None unless every value is given, adds up and, where a page was given, is printed on it."""
    doubts: list[str]
    """Why there is no invoice, or else what a person should still see before it is posted."""


def check_proposal(proposal: Proposal, page: Text | None = None) -> CheckedProposal:
    """Check proposed values. Give `page` for a model's, but not for a person's, who can read a scan."""
    invoice = as_invoice(proposal)
    faults = [f"The {_name(each)} is missing." for each in REQUIRED if getattr(proposal, each) is None]
    faults += find_faults(proposal, invoice)
    if page is None:
        return CheckedProposal(None if faults else invoice, faults)
    if page.blank or page.recognised:
        return CheckedProposal(None, ["It is a scan, so there is no text to check the values against. Key it in."])
    reading = read_values(page)
    faults += [*_unprinted(proposal, page, reading.values), *_against_the_rules(proposal, reading.values)]
    if faults or not invoice:
        return CheckedProposal(None, faults)
    audited = audit(page, invoice)
    invoice.printed_numbers, invoice.printed_date = audited.numbers, reading.values.printed_date
    return CheckedProposal(invoice, [*reading.warnings, *audited.leftovers])


def as_invoice(proposal: Proposal) -> Invoice | None:
    """Make an invoice of the proposal, or return None if a required value is missing."""
    if any(getattr(proposal, each) is None for each in REQUIRED):
        return None
    totals = complete_totals(line_total=None, **{each: getattr(proposal, each) for each in _AMOUNTS})
    unstated = {"type_code": None, "payee": None, "syntax": "page", "line_count": len(proposal.lines) or None}
    due = proposal.due_date or (proposal.issue_date and due_by(proposal.terms, proposal.issue_date))
    return Invoice.model_validate({**dict(proposal), **totals, **unstated, "due_date": due})


def find_faults(proposal: Proposal, invoice: Invoice | None) -> Iterator[str]:
    if invoice:
        yield from validate_invoice(invoice)
    if proposal.due_date and proposal.issue_date and proposal.due_date < proposal.issue_date:
        yield f"It is due on {proposal.due_date}, before its issue date, {proposal.issue_date}."
    for place, line in enumerate(proposal.lines, 1):
        if line.net is None:
            yield f"Line {place} has no amount."
        elif line.quantity is not None and line.unit_price is not None:
            net = line.quantity * line.unit_price / (line.price_base_quantity or 1)
            if abs(net - line.net) > Decimal("0.01"):
                yield f"Line {place} comes to {figure(round(net, 2))}, but its amount is {figure(line.net)}."
    for account in proposal.accounts:
        if looks_like_iban(account) and not is_iban(account):
            yield f"The IBAN {account} has the wrong length or check digits."


def _name(field: str) -> str:
    return _NAMES.get(field, field)


def _unprinted(proposal: Proposal, page: Text, read: Proposal) -> Iterator[str]:
    words = [
        (_name(each), getattr(proposal, each)) for each in ("number", "seller", "seller_tax_id", "order_reference")
    ]
    words += [("payment terms", word) for word in (proposal.terms or "").split()]
    words += [("account", each) for each in proposal.accounts]
    amounts = [(_name(each), getattr(proposal, each)) for each in ("total", "prepaid", "rounding", "payable")]
    for place, line in enumerate(proposal.lines, 1):
        words += [(f"item id of line {place}", line.seller_item_id), (f"order line of line {place}", line.order_line)]
        words += [(f"name of line {place}", word) for word in (line.name or "").split()]  # It may wrap.
        numbers = {"quantity": line.quantity, "price": line.unit_price, "amount": line.net}
        amounts += [(f"{what} of line {place}", value) for what, value in numbers.items()]
    values = printed_values(page.whole)
    # Tax may be printed only by rate, or only included. With the total, either of the two fixes the other.
    if proposal.tax is not None and abs(proposal.tax) not in values:
        amounts.append((_name("net"), proposal.net))
    amounts += [(each, getattr(proposal, each)) for each in ("allowances", "charges")]
    absent = [(what, value) for what, value in words if value and not _prints(page, value)]
    absent += [(what, figure(value)) for what, value in amounts if value and abs(value) not in values]
    if proposal.currency and proposal.currency not in currencies_meant(page) and proposal.currency not in page.whole:
        absent.append(("currency", proposal.currency))
    orders = date_orders(page, proposal.seller, proposal.seller_tax_id)
    for field in ("issue_date", "due_date"):
        if (day := getattr(proposal, field)) and day != getattr(read, field):
            printed = [each for each in set(find_dates(page.folded)) if day in each.readings]
            if not printed:
                absent.append((_name(field), day))
            elif all(each.meant(orders) != {day} for each in printed):
                yield f"The page does not show that {printed[0].text} means {day}."
    yield from (f"The {what}, {value}, is not printed on the page." for what, value in absent)


def _prints(page: Text, value: str) -> bool:
    """Whether the page prints the whole value, however spaced: 104 is not printed in 1042, nor in 2026-104."""
    letters = r"[\s.,/-]{0,3}".join(map(re.escape, loose(fold(plain(value)))))
    return bool(re.search(rf"(?<!\w)(?<!\d[/-]){letters}(?!\w|[/-]\d)", page.folded.casefold()))


def _against_the_rules(proposal: Proposal, read: Proposal) -> Iterator[str]:
    """Being printed somewhere is not enough where the rules are sure of another value."""
    for field in ("number", "issue_date", "due_date", "kind", "currency", "tax", "total", "payable"):
        ours, theirs = getattr(read, field), getattr(proposal, field)
        if None not in (ours, theirs) and ours != theirs and strict(str(ours)) != strict(str(theirs)):
            yield f"The page gives {ours} as the {_name(field)}, not {theirs}."
    offered = set(map(loose, proposal.accounts))
    yield from (f"The page's account {each} is left out." for each in read.accounts if loose(each) not in offered)
