"""Prechecks many files at once, so that a batch's outcome does not depend on which child run is quickest."""

import time
from collections import deque
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from connectors.erp import Bill, Booking, ErpState, PostedBill
from connectors.erp.normalization import loose
from onceward import Context, InvalidInputError, NotFoundError, Read, ToolError, tool
from steps.payables import settings
from steps.payables.erp_state import find_posted, look_up
from steps.payables.file_names import is_hidden, is_output
from steps.payables.invoice import InvoiceFile, PartialFile
from steps.payables.matching import match
from steps.payables.reading import load
from steps.payables.report import ReportRow

_SECONDS_TO_READ = 60
_MOST_READS = 200


class Precheck(BaseModel):
    file: str
    document: str = ""
    entry: ReportRow | None = None
    """Its row in the report, if there is nothing to do for it."""
    order: str | None = None
    """The order on which it will be posted, unless it needs a person."""
    held: ReportRow | None = None
    """Its row for as long as it waits, if it does."""
    members: list[str] = []
    """The files that were taken out of a zip or an e-mail. They are in the workspace, and are the next to be read."""
    nested: list[ReportRow] = []
    """The rows of the containers inside it, and of the files that could not be taken out."""


@tool(effect=Read(), timeout="3m")
def survey_invoices(ctx: Context, folder: str | None, files: list[str]) -> list[Precheck]:
    """Foresee what posting these files in order would do, and open zips and e-mails. Nothing is posted.

    Args:
        folder: Null: they are in the workspace.
        files: If reading is slow, or they hold many more, only the first of them are answered for.
    """
    reads: list[tuple[str, InvoiceFile | PartialFile | Precheck]] = []
    unread, deadline = deque(files), time.monotonic() + _SECONDS_TO_READ
    while unread and len(reads) < _MOST_READS:
        reads.append((file := unread.popleft(), read := _read(ctx, folder, file)))
        if isinstance(read, Precheck):
            unread.extendleft(reversed(read.members))
        if time.monotonic() > deadline:
            break
    posted = find_posted(ctx, [read.document for _, read in reads if not isinstance(read, Precheck)])
    bills = [x.as_bill() for _, x in reads if isinstance(x, InvoiceFile) and x.document not in posted]
    bookings = simulate_posting(bills, look_up(ctx, bills))
    prechecks = []
    for file, read in reads:
        if isinstance(read, Precheck):
            prechecks.append(read)
        elif earlier := posted.get(read.document):
            prechecks.append(Precheck(file=file, entry=ReportRow.of_earlier(read.file, earlier)))
        elif isinstance(read, PartialFile):
            prechecks.append(Precheck(file=file, document=read.document, held=ReportRow.of(read, "held", *read.doubts)))
        else:
            bill, booking = next(bookings)
            held = ReportRow.of(bill, "held", *booking.holds) if booking.holds else None
            prechecks.append(
                Precheck(file=file, document=read.document, order=None if held else booking.order, held=held)
            )
    return prechecks


def _read(ctx: Context, folder: str | None, file: str) -> InvoiceFile | PartialFile | Precheck:
    if is_hidden(file) or is_output(file):
        note = "It is hidden. To have it read, rename it." if is_hidden(file) else "An earlier run wrote it."
        return Precheck(file=file, entry=ReportRow(file=file, outcome="skipped", note=note))
    try:
        return (folder is None and _open_container(ctx, file)) or load(ctx, folder, file)[0]
    except ToolError as error:
        return Precheck(file=file, entry=ReportRow(file=file, outcome="unreadable", note=str(error)))


def _open_container(ctx: Context, file: str) -> Precheck | None:
    from steps.payables.formats import containers, file_types  # Imported late, for a quick start.

    try:
        with ctx.files.open(file) as stream:
            if file_types.file_type(head := stream.read(file_types.HEAD)) not in file_types.CONTAINERS:
                return None
            data = head + stream.read(containers.MAX_BYTES)
    except (NotFoundError, InvalidInputError):
        return None
    members, rows = [], []
    for each in containers.unpack(file, data, taken={each.path for each in ctx.files.list()}):
        if isinstance(each, containers.Outcome):
            rows.append(ReportRow(file=each.path, outcome="opened" if each.opened else "unreadable", note=each.note))
            continue
        try:
            members.append(ctx.files.write(each.path, each.data).path)
        except InvalidInputError as error:
            note = f"{error} Unpack {file} yourself, and give its files a run of their own."
            rows.append(ReportRow(file=each.path, outcome="unreadable", note=note))
    return Precheck(file=file, entry=rows.pop(), members=members, nested=rows)


def simulate_posting(bills: Sequence[Bill], standings: Sequence[ErpState]) -> Iterator[tuple[Bill, Booking]]:
    """Match each bill as if the earlier ones that need no approval had been posted."""
    policy = settings.policy()
    simulated: list[PostedBill] = []
    for bill, now in zip(bills, standings, strict=True):
        booking = match(bill, _after(now, simulated, bill), policy)
        if not booking.holds:
            simulated.append(PostedBill(id="", key="", bill=bill, booking=booking))
        yield bill, booking


def _after(erp_state: ErpState, simulated: Sequence[PostedBill], bill: Bill) -> ErpState:
    number = loose(bill.number)
    same_number = [each for each in simulated if loose(each.bill.number) == number]
    orders = {order.number: order for order in erp_state.orders}
    for each in simulated:
        if order := orders.get(each.booking.order or ""):
            orders[order.number] = order.after(each.bill, each.booking)
    return erp_state.model_copy(update={"orders": tuple(orders.values()), "bills": (*erp_state.bills, *same_number)})
