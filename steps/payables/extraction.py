"""The tools that take one file to a bill: by rules, from a model's reading, or as a person keys it in."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from connectors.erp import Bill, PostedBill
from onceward import Context, InvalidInputError, Preview, Read, ToolError, tool
from steps.payables import settings
from steps.payables.edits import DOES_NOT_ADD_UP, faults_of_edit, remember
from steps.payables.erp_state import dated_bills, find_posted, look_up
from steps.payables.invoice import REQUIRED, Invoice, InvoiceFile, PartialFile, Proposal
from steps.payables.matching import match
from steps.payables.money import money
from steps.payables.posting import approvals, title_of
from steps.payables.readable import readable_invoice
from steps.payables.reading import load

_LONGEST_PAGE = 60_000
_CONFIRM = "Open the file. Edit to key in what is missing or wrong; approve if all is there and right."
_NO_READING = "No model offered a second reading. One is asked if ONCEWARD_MODEL is set, and a message stops it."


class Extraction(BaseModel):
    values: Bill | PartialFile
    holds: tuple[str, ...] = ()
    posted: PostedBill | None = None
    """Set if this very document is in the ERP already."""
    page: str | None = None
    """Its text, if the rules leave a value open that a model might find there."""
    scan: bool = False


@tool(effect=Read())
def examine_invoice(ctx: Context, folder: str | None, file: str) -> Extraction:
    """Read one file and match it against the ERP. Nothing is posted."""
    read, data = load(ctx, folder, file)
    if isinstance(read, PartialFile) and not read.issue_date:
        read = _dated_as_before(ctx, read, data)
    extraction = _matched(ctx, read.as_bill()) if isinstance(read, InvoiceFile) else _open(ctx, read, data)
    if folder is not None:
        # So that an approver can open it, even once it has left the folder. A workspace refuses some names.
        with suppress(InvalidInputError):
            ctx.files.write(read.file, data)
    return extraction


@tool(effect=Read())
def match_bill(ctx: Context, bill: Bill) -> Extraction:
    """Match a bill against the ERP as it is now. Nothing is posted."""
    return _matched(ctx, bill)


@tool(effect=Read())
def check_reading(ctx: Context, folder: str | None, file: str, proposal: Proposal) -> Extraction:
    """Check a model's values by arithmetic, and against what the page prints."""
    from steps.payables.formats import check_proposal, read_text

    read, data = load(ctx, folder, file)
    if isinstance(read, InvoiceFile):  # The file has been replaced since.
        return _matched(ctx, read.as_bill())
    doubts = [_NO_READING]
    if proposal != Proposal():
        checked = check_proposal(proposal, read_text(data))
        if checked.invoice:
            return _completed(ctx, read, checked.invoice, checked.doubts)
        doubts = ["A model's reading was refused:", *checked.doubts]
    return Extraction(values=read.model_copy(update={"doubts": [*read.doubts, *doubts]}))


def _what_is_open(ctx: Context, args: Any) -> Preview:
    from steps.payables.formats.proposals import as_invoice, find_faults

    bill: PartialFile = args.bill
    known = {name: getattr(bill, name) for name in ("seller", "number", "issue_date", "total", "currency")}
    shown = {
        "held because": "\n".join(bill.doubts),
        "file": bill.file,
        **{name: str(value) for name, value in known.items() if value is not None},
        "to clear it": "Open the file, then edit to key it in." if bill.payable is None else _CONFIRM,
    }
    faults = list(find_faults(bill.proposal(), as_invoice(bill.proposal())))
    return Preview(shown, required=[f"bill.{name}" for name in REQUIRED], problems=faults)


@tool(
    effect=Read(),
    title=lambda args: f"Key in {args.bill.file}",
    approval=approvals(when=lambda ctx, args: True, preview=_what_is_open),
)
def key_in(ctx: Context, bill: PartialFile) -> Extraction:
    """Have a person fill in what could not be read. The values are checked by arithmetic."""
    from steps.payables.formats import check_proposal

    checked = check_proposal(bill.proposal())
    if checked.invoice:
        return _completed(ctx, bill, checked.invoice, checked.doubts)
    return Extraction(values=bill.model_copy(update={"doubts": checked.doubts}))


def _what_is_wrong(ctx: Context, args: Any) -> Preview:
    bill: Bill = args.bill
    faults = faults_of_edit(ctx, bill)
    shown = {
        "held because": "\n".join([DOES_NOT_ADD_UP, *faults]),
        "file": bill.file,
        "invoice": f"{bill.number} of {bill.issue_date}",
        **{name: money(getattr(bill, name), bill.currency) for name in ("net", "total", "payable")},
        "to clear it": "Edit the amounts until they add up, or deny it.",
    }
    return Preview(shown, document=readable_invoice(ctx, bill), problems=faults)


@tool(
    effect=Read(),
    title=lambda args: f"Correct the sums: {title_of(args.bill)}",
    approval=approvals(when=lambda ctx, args: bool(faults_of_edit(ctx, args.bill)), preview=_what_is_wrong),
)
def correct_sums(ctx: Context, bill: Bill) -> Extraction:
    """Have a person correct an edit whose amounts do not add up, and match the bill again."""
    if faults := faults_of_edit(ctx, bill):
        raise ToolError(" ".join([DOES_NOT_ADD_UP, *faults]))
    return _matched(ctx, bill)


def _dated_as_before(ctx: Context, read: PartialFile, data: bytes) -> InvoiceFile | PartialFile:
    """Read again, if the supplier's earlier bills show whether it puts the day or the month first."""
    from steps.payables.formats import read_data
    from steps.payables.formats.page.dates import usual_order

    if not (read.seller and read.printed_date):
        return read
    earlier = [
        (x.bill.printed_date or "", x.bill.issue_date) for x in dated_bills(ctx, read.seller, read.seller_tax_id)
    ]
    if (usual := usual_order(earlier, read.printed_date)) is None:
        return read
    if isinstance(again := read_data(data, read.file, usual), InvoiceFile):
        remember(ctx, again)
    return again


def _matched(ctx: Context, bill: Bill) -> Extraction:
    (erp_state,) = look_up(ctx, [bill])
    if posted := erp_state.find_bill(bill.document):
        return Extraction(values=bill, posted=posted)
    return Extraction(values=bill, holds=match(bill, erp_state, settings.policy()).holds)


def _completed(ctx: Context, source: PartialFile, invoice: Invoice, doubts: list[str]) -> Extraction:
    read = InvoiceFile(**dict(invoice), file=source.file, document=source.document, doubts=doubts)
    remember(ctx, read)
    return _matched(ctx, read.as_bill())


def _open(ctx: Context, read: PartialFile, data: bytes) -> Extraction:
    from steps.payables.formats import UnreadableError, read_text
    from steps.payables.formats.scans import is_scan

    extraction = Extraction(values=read, posted=find_posted(ctx, [read.document]).get(read.document))
    with suppress(UnreadableError):
        extraction.scan = is_scan(data)
        if not extraction.scan and len(page := read_text(data).whole) <= _LONGEST_PAGE:
            extraction.page = page
    return extraction
