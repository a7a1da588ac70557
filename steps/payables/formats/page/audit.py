"""Accounts for all on a page that bears on the payment. Whatever is left over is reported, with its spot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from stdnum import ean

from connectors.erp import PrintedNumber
from connectors.erp.normalization import loose
from steps.payables.formats.page import vocabulary
from steps.payables.formats.page.accounts import find_ibans
from steps.payables.formats.page.amounts import Amounts
from steps.payables.formats.page.dates import DATE
from steps.payables.formats.page.heading import find_invoice_numbers
from steps.payables.formats.page.layout import Cell, Row, Text, fold
from steps.payables.formats.page.numbers import find_numbers
from steps.payables.formats.page.parties import party_cells
from steps.payables.formats.page.wording import Wording
from steps.payables.invoice import Invoice, Proposal

AMOUNT = "Unexplained amount"
MAX_SPOTS = 8
MAX_NUMBERS = 20

_DIGITS = re.compile(r"\d(?:(?: ?[./-] ?| {1,3})?\d){5,}")
# Telephone numbers, ZIP codes, opening hours and French register numbers.
_EVIDENT = re.compile(
    r"(?:\+ ?\d[\d ()./-]{7,20}|\(\d{3,5}\)[ -]?\d[\d -]{4,9})\d|\b[A-Z]{2},? \d{5}-\d{4}\b"
    r"|\b[012]?\d\.[0-5][05] ?- ?[012]?\d\.[0-5][05]\b|\b\d{3} ?\d{3} ?\d{3} R\.?C\.?S"
)
_LABELS = (vocabulary.BANK, vocabulary.BANK_CODE, vocabulary.OTHER_NUMBER, vocabulary.PAYMENT)


@dataclass(frozen=True)
class Audit:
    leftovers: list[str]
    numbers: list[PrintedNumber]
    """Each run of digits that could be an account. Only the ERP can tell whether it is a known one."""


def audit(text: Text, values: Proposal | Invoice, xml: str = "") -> Audit:
    """Find the unexplained amounts and wording, and the possible accounts. `xml` is the text of a hybrid's XML."""
    found = [*_other_invoices(text, values), *(f"Not read: page {page + 1} has {what}." for page, what in text.marks)]
    amounts, parties = Amounts(text, values), party_cells(text, values.seller)
    spots: dict[Row, str] = {}
    if values.net is not None and values.total is not None:
        stated = {Decimal(each) for each in re.findall(r"\d{1,15}\.\d{1,10}", xml)}
        spots = {cell.row: f"{AMOUNT}: {_spot(cell.row)}." for cell in amounts.unexplained(stated)}
    for cell, said in Wording(text, values, amounts, parties, xml).unexplained():
        spots.setdefault(cell.row, f"Unexplained wording: {_spot(cell.row, said)}.")
    numbers = list({x.digits: x for x in _possible_accounts(text, values, amounts.table, parties)}.values())
    if numbers[MAX_NUMBERS:]:
        found.append(f"It prints {len(numbers)} numbers that could be bank accounts.")
    found = list(dict.fromkeys([*found, *spots.values()]))
    if more := found[MAX_SPOTS:]:
        found[MAX_SPOTS:] = [f"More spots like these: {len(more)}."]
    return Audit(found, numbers[:MAX_NUMBERS])


def _spot(row: Row, words: str | None = None) -> str:
    return f'page {row.page + 1}, "{" ".join((words or row.text).split())[:200]}"'


def _other_invoices(text: Text, values: Proposal | Invoice) -> Iterator[str]:
    if not text.rows or text.rows[0].page == text.rows[-1].page:
        return
    pages = {cell.row.page: number for number, cell in find_invoice_numbers(text, values.kind == "credit_note").items()}
    if values.number and loose(values.number) not in map(loose, pages.values()):
        printed = (row.page for row in text.rows if loose(values.number) in loose(row.text))
        pages.setdefault(next(printed, 0), values.number)
    if len(pages) > 1:
        listed = ", ".join(f"{pages[page]} on page {page + 1}" for page in sorted(pages)[:10])
        yield f"Several invoices: it seems to hold {listed}. Deny it, and save each as a file of its own."


def _possible_accounts(
    text: Text, values: Proposal | Invoice, table: set[Row], parties: dict[Cell, bool]
) -> Iterator[PrintedNumber]:
    known = (values.number, values.order_reference, values.seller_tax_id, *(x.seller_item_id for x in values.lines))
    ours = {re.sub(r"\D", "", each) for each in known if each}
    for row in text.rows:
        ibans = find_ibans(row.text)
        yield from (PrintedNumber(digits=each, spot=_spot(row)) for each in ibans)
        for cell, digits, label in _runs(row, ibans, row in table):
            bare, lead = re.sub(r"\D", "", digits), " ".join(re.findall(r"[^\W\d_][a-z/]*", label)[-7:])
            if vocabulary.BANK_CODE.search(lead) and len(bare) <= 9:
                continue
            if not vocabulary.BANK.search(vocabulary.NO_BANK_ACCOUNT.sub("", lead)):
                if bare in ours or (vocabulary.OTHER_NUMBER.search(lead) and not vocabulary.PAYEE.search(lead)):
                    continue
                coded = re.search(r"[a-z]-?$", label) and not (re.search(r"\b[a-z]{2}$", label) and 12 < len(bare) < 30)
                party = cell in parties and lead in ("nummer", "number", "no", "nr", "id")
                article = row in table or (len(digits) == 13 and ean.is_valid(digits))
                if (len(bare) == 6 or coded or party or article) and not vocabulary.PAYMENT.search(lead):
                    continue
            yield PrintedNumber(digits=" ".join(digits.split()), spot=_spot(row))


def _runs(row: Row, ibans: list[str], in_table: bool) -> Iterator[tuple[Cell, str, str]]:
    """Digits that are no IBAN, date, amount or telephone number, each with the words that lead up to it."""
    carried, first = "", None
    for cell in row.cells:
        rest, first = carried + cell.text, first or cell
        # Groups of digits may stand in boxes, or far apart.
        if (
            not in_table
            and cell.beside
            and re.search(r"(?:^| )\d{1,5}$", rest)
            and re.fullmatch(r"\d{1,5}", cell.beside.text)
        ):
            carried = f"{rest} "
            continue
        if _DIGITS.search(rest):
            spans = [x.span() for each in ibans for x in re.finditer("(?i)" + "[ .-]{0,3}".join(each), rest)]
            spans += [x.span() for x in _EVIDENT.finditer(rest)]
            spans += [x.span() for x in DATE.finditer(fold(rest)) if not re.match(r"[ -]\d{3}", rest[x.end() :])]
            figures = (
                x
                for x in find_numbers(rest, ",")
                if x.sign or re.search(r",\d|^\D*[\d']+\.\d\d\D*$", rest[x.start : x.end])
            )
            for start, end in [*spans, *((x.start, x.end) for x in figures)]:
                rest = rest[:start] + "_" * (end - start) + rest[end:]
        start = 0
        for match in _DIGITS.finditer(rest):
            label = fold(rest[start : match.start()])
            if not start and not _is_label(label) and len(vocabulary.words_of(label)) < 2:
                near = [x.folded for x in (first.before, first.above) if x and not re.search(r"\d{4}", x.text)]
                label = f"{next(filter(_is_label, near), near[0] if near else '')} {label}"
            yield first, match[0], label
            start = match.end()
        carried, first = "", None


def _is_label(words: str) -> bool:
    return any(kind.search(" ".join(re.findall(r"[^\W\d_][a-z/]*", words))) for kind in _LABELS)
