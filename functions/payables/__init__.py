"""The payables agent: reads a batch of invoices, posts those that match the ERP and holds the rest for a person.

The workflow only orders the work. Whether a bill needs approval is decided by the policy of `erp.post_bill`.
"""

import asyncio
from typing import Any

from connectors.erp import Export
from functions.payables.batch import Batch
from functions.payables.invoice import InvoiceTask, catalog, invoice
from functions.payables.messages import despite_messages
from onceward import Failed, Flow, ask_person, workflow
from steps.payables import settings
from steps.payables.folders import invoices_in
from steps.payables.posting import APPROVERS, EXPORT_BILLS, SOLE_APPROVER
from steps.payables.precheck import survey_invoices
from steps.payables.reading import list_invoices, read_invoice
from steps.payables.report import write_outputs

CHUNK = 100


@workflow(
    tools=[list_invoices, read_invoice, survey_invoices, invoice, write_outputs],
    catalog=catalog,
    upload=invoices_in,
    burst=2,
)
async def payables(flow: Flow, title: Any) -> Any:
    """Posts a folder or an upload of invoices to the ERP, and holds what does not match. Needs no API key."""
    flow.say("Matching by rules: that needs no API key.")
    listing = await flow.call(list_invoices, str(title or ""))
    batch = Batch(listing.get("folder"), unread=listing["files"])

    while files := batch.unread[:CHUNK]:
        flow.say(f"Reading {len(files)} of the files.")
        batch.sort(await flow.call(survey_invoices, batch.folder, files))
        while wave := batch.next_wave():
            flow.say(f"Posting {len(wave)} of those that match.")
            await _post(flow, batch, wave, wait=False)

    while batch.held:
        flow.say(batch.summary())
        held, batch.held = batch.held, []
        await _post(flow, batch, held, wait=True)

    export = Export.model_validate(await despite_messages(lambda: flow.call(EXPORT_BILLS)))
    flow.say(f"Bills to export: {export.bills}.")
    while True:
        try:
            return batch.report(title, await flow.call(write_outputs, batch.rows(), export.id))
        except Failed as error:  # The bills are marked as exported by now, so no later run would save them.
            question = f"The report and the export could not be saved. {error.result.error}"
            await flow.attempt(ask_person, f"{question} Mend that, then send any message.")


async def _post(flow: Flow, batch: Batch, files: list[str], *, wait: bool) -> None:
    """Each file has a child run."""
    tasks = [InvoiceTask(folder=batch.folder, file=file, wait=wait) for file in files]
    for result in await asyncio.gather(*(flow.attempt(invoice, task) for task in tasks)):
        batch.collect(result)


def members(tenant: str, role: str) -> list[str]:
    """Who is in the agent's roles, for `Onceward(roles=...)`."""
    return settings.approvers() if role in (APPROVERS, SOLE_APPROVER) else []
