"""One invoice's run: read it, have a model or a person complete it if need be, and post it."""

from functools import partial

from pydantic import BaseModel, Field, ValidationError

from connectors.erp import Bill, PostingResult
from connectors.erp.address import erp
from functions.payables.messages import despite_messages
from functions.payables.reader import reader
from onceward import CallError, Flow, workflow
from onceward.catalog import Catalog
from onceward.models import Result
from steps.payables.edits import DOES_NOT_ADD_UP, changes
from steps.payables.extraction import Extraction, check_reading, correct_sums, examine_invoice, key_in, match_bill
from steps.payables.invoice import PartialFile
from steps.payables.posting import POST_BILL, RULES
from steps.payables.report import ReportRow
from steps.payables.scans import add_reading, recognise_scan

catalog = Catalog([erp], rules=RULES)


class InvoiceTask(BaseModel):
    file: str
    folder: str | None = Field(default=None, description="Leave it out: the file is in the workspace.")
    wait: bool = Field(default=True, description='If false, one that needs a person ends as "held", and asks nobody.')


@workflow(
    title=lambda task: task.file,
    tools=[examine_invoice, recognise_scan, reader, check_reading, add_reading, key_in, match_bill, correct_sums],
    catalog=catalog,
    burst=2,
)
async def invoice(flow: Flow, task: InvoiceTask) -> ReportRow:
    """Part of payables: reads one invoice and posts it, or waits for a person."""
    flow.say(task.file)
    try:
        found, source = await flow.call(examine_invoice, task.folder, task.file), None
        if found.scan and task.wait and not found.posted and isinstance(found.values, PartialFile):
            found = Extraction(values=await _read_scan(flow, found.values))
        elif found.page and task.wait and not found.posted:
            found, source = await _read_by_model(flow, task, found), "Read by a model."
        while isinstance(values := found.values, PartialFile) and task.wait and not found.posted:
            if (result := await flow.attempt(key_in, values)).status == "not_run":  # A message voided it.
                continue
            if result.status != "done":
                return ReportRow.of(values, "incomplete", *values.doubts, _cause(result))
            found, keyed = Extraction.model_validate(result.load()), PartialFile.model_validate(result.args["bill"])
            source = "Read from a picture, and confirmed." if keyed == values else "Keyed in."
        return await _post(flow, task, found, source)
    except CallError as error:
        return ReportRow(file=task.file, outcome="not posted", note=_cause(error.result))


async def _read_by_model(flow: Flow, task: InvoiceTask, found: Extraction) -> Extraction:
    try:
        proposal = await despite_messages(lambda: flow.run(reader, found.page))
        return await flow.call(check_reading, task.folder, task.file, proposal)
    except CallError as error:
        doubts = [*found.values.doubts, f"The second reading failed: {_cause(error.result)}"]
        return Extraction(values=found.values.model_copy(update={"doubts": doubts}))


async def _read_scan(flow: Flow, scan: PartialFile) -> PartialFile:
    """Read a scan by OCR and a model. The result stays a `PartialFile`, so that a person must confirm it."""
    try:
        ocr = await despite_messages(partial(flow.call, recognise_scan, scan))
        scan = PartialFile.model_validate(ocr.values)
        seen = await despite_messages(lambda: flow.run(reader, ocr.page or "See the file.", files=[scan.file]))
        return await despite_messages(lambda: flow.call(add_reading, scan, seen))
    except CallError as error:
        return scan.model_copy(update={"doubts": [*scan.doubts, f"A reading failed: {_cause(error.result)}"]})


async def _post(flow: Flow, task: InvoiceTask, found: Extraction, source: str | None) -> ReportRow:
    """Try until the bill is posted or refused. An approver may edit it, or have it matched again."""
    as_read, holds = None, found.holds
    while not found.posted:
        if isinstance(bill := found.values, PartialFile) or (found.holds and not task.wait):
            return ReportRow.of(bill, "held", *found.holds)
        as_read, holds = as_read or bill, found.holds or holds
        result = await flow.attempt(POST_BILL, bill=bill)
        while result.status == "failed" and DOES_NOT_ADD_UP in _cause(result):
            result = await flow.attempt(correct_sums, bill := _as_edited(bill, result))
        bill = _as_edited(bill, result)
        if result.status == "not_run":  # A message voided it, which is how a person asks to match again.
            flow.say("Matching again.")
            found = await flow.call(match_bill, bill)
        elif result.status == "done" and result.tool == correct_sums.name:
            found = Extraction.model_validate(result.load())
        else:
            return _row(bill, result, holds, source, changes(as_read, bill))
    return ReportRow.of_earlier(found.values.file, found.posted)


def _as_edited(bill: Bill, result: Result) -> Bill:
    try:
        return Bill.model_validate(result.args["bill"])
    except ValidationError:  # The approver's edit is invalid, so the bill goes on unchanged.
        return bill


def _row(bill: Bill, result: Result, holds: tuple[str, ...], *notes: str | None) -> ReportRow:
    if result.status != "done":
        return ReportRow.of(
            bill, "denied" if result.status == "denied" else "not posted", *notes, *holds, _cause(result)
        )
    receipt = PostingResult.model_validate(result.load())
    if result.repeated or not receipt.new:
        return ReportRow.of_earlier(bill.file, receipt.posted)
    booking = receipt.posted.booking
    where = f"{receipt.posted.id} on {booking.order}." if booking.order else f"{receipt.posted.id}."
    # An edit or a late receipt can remove the hold. The row should still show that a person was asked, and why.
    asked = ("Approved despite:", *booking.holds) if booking.holds else holds and ("After a hold:", *holds)
    return ReportRow.of(bill, "posted", where, *notes, *asked)


def _cause(result: Result) -> str:
    return (result.error or result.text).removeprefix("Not run. ")
