"""PDF invoices: hybrids, which carry an XML attachment, and those that only print their values.

People check a hybrid's page while its XML is what gets paid, so the two must agree.
"""

import io
import logging
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from connectors.erp.normalization import loose
from steps.payables.formats.errors import ENCRYPTED, NotAnInvoiceError, UnreadableError
from steps.payables.formats.file_types import file_type
from steps.payables.formats.page.audit import AMOUNT, audit
from steps.payables.formats.page.dates import Order
from steps.payables.formats.page.extraction import extract_text
from steps.payables.formats.page.layout import Text
from steps.payables.formats.page.numbers import decimal_mark, find_numbers, printed_values
from steps.payables.formats.page.rules import read_page, read_values
from steps.payables.formats.xml import read_xml, text_of
from steps.payables.invoice import Invoice, Proposal
from steps.payables.money import figure

MAX_ATTACHMENTS = 50

_SUPPORTING_DOCUMENT = "916"  # The type code of an annex.

# pypdf logs each flaw that it works round, which would otherwise land in the middle of the terminal's output.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pdf(data: bytes, usual: Order | None) -> tuple[Invoice | Proposal, list[str]]:
    """The attached invoice, or else what the page says; and the doubts that the page raises."""
    invoice, xml, unread = _read_attachments(data)
    if invoice is None:
        reading = read_page(extract_text(data), usual)
        return reading.values, [*reading.doubts, *reading.warnings, *unread]
    try:
        text = extract_text(data)
    except UnreadableError as error:
        return invoice, [f"Its XML could not be checked against its page. {error}"]
    audited = audit(text, invoice, xml)
    invoice.printed_numbers = audited.numbers
    differences = find_contradictions(invoice, text)
    # Where the totals differ, every amount is unexplained, and the difference says it better.
    leftovers = (each for each in audited.leftovers if not (differences and each.startswith(AMOUNT)))
    return invoice, [*differences, *leftovers, *unread]


def _read_attachments(data: bytes) -> tuple[Invoice | None, str, list[str]]:
    """The attached invoice, its XML's text, and a doubt for each attached document that is not its annex."""
    invoices, xml, others = [], "", []
    for name, attachment in _attachments(data):
        try:
            invoices.append(read_xml(attachment))
            xml = xml or text_of(attachment)
        except NotAnInvoiceError:
            others += [name] * (file_type(attachment) != "other")
        except UnreadableError as error:
            raise UnreadableError(f"The XML inside the PDF cannot be used. {error}") from None
    if len({(each.number, each.kind, each.currency, each.payable, *each.accounts) for each in invoices}) > 1:
        raise UnreadableError(f"It is a PDF with {len(invoices)} invoices inside that differ. Save each as a file.")
    annexed = _SUPPORTING_DOCUMENT in xml.split()
    unread = [f'Not read: the attachment "{x[:100]}" may be an invoice.' for x in others if not (annexed or x in xml)]
    return next(iter(invoices), None), xml, unread


def _attachments(data: bytes) -> Iterator[tuple[str, bytes]]:
    # Imported on first use: it takes a fifth of a second, which every command would otherwise pay.
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, FileNotDecryptedError, LimitReachedError

    try:
        attachments = list(islice(PdfReader(io.BytesIO(data)).attachment_list, MAX_ATTACHMENTS + 1))
        if len(attachments) > MAX_ATTACHMENTS:
            raise UnreadableError(f"It is a PDF with more than {MAX_ATTACHMENTS} attachments.")
        for attachment in attachments:
            yield attachment.alternative_name or attachment.name or "unnamed", attachment.content
    except UnreadableError:
        raise
    except (FileNotDecryptedError, DependencyError):
        raise UnreadableError(ENCRYPTED) from None
    except LimitReachedError:
        raise UnreadableError("It is a PDF whose content is too large when unpacked.") from None
    except Exception as error:  # A damaged file can make the parser raise nearly anything.
        raise UnreadableError(f"It is a damaged PDF ({str(error)[:100]}). Ask for a new copy.") from None


def find_contradictions(invoice: Invoice, text: Text) -> list[str]:
    if text.blank or text.recognised:
        return []
    return [
        f"Its page and its XML differ: {what} is {page} on the page and {xml} in the XML."
        for what, page, xml in _differences(invoice, text)
    ]


def _differences(invoice: Invoice, text: Text) -> Iterator[tuple[str, str, object]]:
    reading = read_values(text)
    page = reading.values
    if reading.numbers and loose(invoice.number) not in map(loose, reading.numbers):
        yield "the number", " or ".join(reading.numbers[:5]), invoice.number
    if reading.days and invoice.issue_date not in reading.days:
        yield "the date", " or ".join(map(str, sorted(reading.days)[:5])), invoice.issue_date
    if page.currency and page.currency != invoice.currency:
        yield "the currency", page.currency, invoice.currency
    # Signs are left aside: the same credit is printed with a minus by one seller and without by the next.
    totals = {abs(invoice.total), abs(invoice.total + invoice.rounding)}
    if page.total is not None and page.net is not None:
        if abs(page.total) not in totals:
            yield "the total", figure(page.total), figure(invoice.total)
        elif page.prepaid is not None and page.payable is not None and abs(page.payable) != abs(invoice.payable):
            yield "the amount to pay", figure(page.payable), figure(invoice.payable)
    elif not {*totals, abs(invoice.payable)} & printed_values(text.whole) and (largest := _largest_amount(text)):
        shown = f"at most {figure(largest)}" if page.total is None else figure(page.total)
        yield "the total", shown, figure(invoice.total)
    # A letterhead may list several accounts, of which the XML names one.
    printed = loose(text.whole)
    if (
        page.accounts
        and invoice.accounts
        and not any(_among(each, page.accounts, printed) for each in invoice.accounts)
    ):
        yield "the bank account", ", ".join(page.accounts[:5]), ", ".join(invoice.accounts[:5])


def _among(account: str, accounts: list[str], printed: str) -> bool:
    """An IBAN ends in the national number, which may be all that the page gives."""
    return loose(account) in printed or any(loose(account).endswith(loose(each)) for each in accounts)


def _largest_amount(text: Text) -> Decimal | None:
    numbers = find_numbers(text.whole, decimal_mark(text.whole))
    return max((abs(each.value) for each in numbers if each.money), default=None)
