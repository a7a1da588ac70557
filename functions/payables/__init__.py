"""The payables agent: reads a batch of invoices, posts those that match the ERP and holds the rest for a person.

The workflow only orders the work. Whether a bill needs approval is decided by the policy of `erp.post_bill`.
"""

import asyncio
from contextlib import suppress
from typing import Any

from functions.payables.batch import Batch
from functions.payables.export import export_bills, xero_export
from functions.payables.invoice import InvoiceTask, catalog, invoice
from functions.payables.messages import despite_messages
from onceward import CallError, Cancelled, Failed, Flow, workflow
from onceward.models import Result
from steps.payables import settings
from steps.payables.folders import invoices_in
from steps.payables.posting import APPROVERS, SOLE_APPROVER
from steps.payables.precheck import survey_invoices
from steps.payables.reading import list_invoices, read_invoice
from steps.payables.report import ReportRow, find_outcomes, update_report, write_outputs

CHUNK = 50


@workflow(
    title=lambda given: f"Invoices: {given}" if given else "Invoices",
    # An app has the workflows that are named here, so each app with batches can export at any time.
    tools=[
        list_invoices,
        read_invoice,
        survey_invoices,
        invoice,
        update_report,
        find_outcomes,
        write_outputs,
        xero_export,
    ],
    catalog=catalog,
    upload=invoices_in,
    burst=2,
)
async def payables(flow: Flow, title: Any) -> Any:
    """Posts a folder or an upload of invoices to the ERP, and holds what does not match. Needs no API key."""
    flow.say("Matching by rules: that needs no API key.")
    listing = await flow.call(list_invoices, str(title or ""))
    batch = Batch(listing.get("folder"), unread=listing["files"])
    report = _SavedReport(flow, batch)
    try:
        await _work(flow, batch, report)
    except (Cancelled, CallError) as error:
        await _stop(flow, batch, "The run was cancelled." if isinstance(error, Cancelled) else "The run failed.")
        await report.save()
        raise
    paths = await export_bills(flow, lambda export: flow.call(write_outputs, batch.rows(), export))
    return batch.report(title, paths)


class _SavedReport:
    """Keeps `out/report.csv` up to date. Only changed rows are sent, since a call's arguments stay on record."""

    def __init__(self, flow: Flow, batch: Batch) -> None:
        self._flow, self._batch = flow, batch
        self._saved: dict[str, ReportRow] = {}

    async def save(self) -> None:
        rows = {each.file: each for each in self._batch.rows()}
        if changed := [row for file, row in rows.items() if self._saved.get(file) != row]:
            with suppress(Failed):  # A failed save delays no posting, and the next one includes these rows.
                await despite_messages(lambda: self._flow.call(update_report, changed, anew=not self._saved))
                self._saved = rows


async def _work(flow: Flow, batch: Batch, report: _SavedReport) -> None:
    while files := batch.unread[:CHUNK]:
        await report.save()
        flow.say(f"Reading {len(files)} of the files.")
        batch.sort(await flow.call(survey_invoices, batch.folder, files))
        while wave := batch.next_wave():
            flow.say(f"Posting {len(wave)} of those that match.")
            for result in await asyncio.gather(*_start(flow, batch, wave, wait=False)):
                batch.collect(result)

    await report.save()
    while batch.held:
        flow.say(batch.summary())
        held, batch.held = batch.held, []
        children = _start(flow, batch, held, wait=True)
        while children:
            await asyncio.wait(children, return_when=asyncio.FIRST_COMPLETED)
            for child in [each for each in children if each.done()]:
                children.remove(child)
                batch.collect(child.result())
            await report.save()


def _start(flow: Flow, batch: Batch, files: list[str], *, wait: bool) -> list[asyncio.Task[Result]]:
    """Start a child run for each file."""
    tasks = [InvoiceTask(folder=batch.folder, file=file, wait=wait) for file in files]
    return [asyncio.create_task(flow.attempt(invoice, task)) for task in tasks]


async def _stop(flow: Flow, batch: Batch, why: str) -> None:
    """Close the report's open rows. The ERP is asked first, since a child may have posted without reporting it."""
    if documents := {file: each.document for file, each in batch.unfinished.items()}:
        with suppress(CallError):
            for row in await flow.call(find_outcomes, documents):
                batch.finish(row.file, row)
    batch.stop(why)


def members(tenant: str, role: str) -> list[str]:
    """Who is in the agent's roles, for `Onceward(roles=...)`."""
    return settings.approvers() if role in (APPROVERS, SOLE_APPROVER) else []
