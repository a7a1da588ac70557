"""Exports what is posted: at the end of a batch, or as a run of its own at any time."""

from collections.abc import Awaitable, Callable

from connectors.erp import Export
from functions.payables.invoice import catalog
from functions.payables.messages import despite_messages
from onceward import Failed, Flow, ask_person, workflow
from steps.payables.posting import EXPORT_BILLS
from steps.payables.report import save_export

NOTHING_TO_EXPORT = "No bill was left to export."


async def export_bills(flow: Flow, save: Callable[[str | None], Awaitable[list[str]]]) -> list[str]:
    """Export the new bills. The ERP exports a bill only once, so the run goes on until the export is saved."""
    export = Export.model_validate(await despite_messages(lambda: flow.call(EXPORT_BILLS)))
    flow.say(f"Bills to export: {export.bills}" + (f", as {export.id}." if export.id else "."))
    while True:
        try:
            return await despite_messages(lambda: save(export.id))
        except Failed as error:
            question = f"The report and the export could not be saved. {error.result.error}"
            await flow.attempt(ask_person, f"{question} Mend that, then send any message.")


@workflow(name="xero-export", tools=[save_export], catalog=catalog)
async def xero_export(flow: Flow, which: str) -> dict[str, list[str] | str]:
    """Part of payables. With "new", exports the bills that no export has taken. With an id, saves that one again."""

    async def save(export: str | None) -> list[str]:
        return await flow.call(save_export, export) if export else []

    which = which.strip()
    paths = await (export_bills(flow, save) if which in ("", "new") else save(which))
    return {"export": paths or NOTHING_TO_EXPORT}
