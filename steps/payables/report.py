"""The files that a batch saves: the report, with a row for each file, and the export."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from connectors.erp import Bill, PostedBill
from onceward import Context, Read, tool
from steps.payables import settings, xero
from steps.payables.erp_state import exported, find_posted
from steps.payables.file_names import OUTPUTS, REPORT
from steps.payables.invoice import PartialFile
from steps.payables.money import figure

FileOutcome = Literal[
    "posted",
    "already posted",
    "copy",
    "held",
    "in progress",
    "denied",
    "not posted",
    "incomplete",
    "unreadable",
    "opened",
    "skipped",
]

_FORMULA = re.compile(r"(?!-\d+\.\d+\Z)\s*[=+\-@]")


class ReportRow(BaseModel):
    file: str
    outcome: FileOutcome
    seller: str = ""
    number: str = ""
    issue_date: str = ""
    currency: str = ""
    total: str = ""
    payable: str = ""
    note: str = ""

    @classmethod
    def of(cls, values: Bill | PartialFile, outcome: FileOutcome, *notes: str | None) -> "ReportRow":
        return cls(
            file=values.file,
            outcome=outcome,
            seller=values.seller or "",
            number=values.number or "",
            issue_date=str(values.issue_date or ""),
            currency=values.currency or "",
            total="" if values.total is None else figure(values.total),
            payable="" if values.payable is None else figure(values.payable),
            note=" ".join(filter(None, notes)),
        )

    @classmethod
    def of_earlier(cls, file: str, posted: PostedBill) -> "ReportRow":
        source = "" if posted.bill.file == file else f", from {posted.bill.file}"
        return cls.of(posted.bill, "already posted", f"{posted.id}{source}.").model_copy(update={"file": file})


@tool(effect=Read(), timeout="3m")
def write_outputs(ctx: Context, entries: list[ReportRow], export: str | None) -> list[str]:
    """Save the report, and the bills of an export in Xero's format. Returns the paths of the latter."""
    _save_report(ctx, map(dict, entries))
    return _save_export(ctx, export) if export else []


@tool(effect=Read())
def update_report(ctx: Context, entries: list[ReportRow], anew: bool = False) -> None:
    """Put these rows in the saved report, each in place of the row for its file; or begin a new report."""
    saved = csv.DictReader(io.StringIO("" if anew else ctx.files.read_text(REPORT, "utf-8-sig"), newline=""))
    rows = {row["file"]: row for row in saved} | {_cell(each.file): dict(each) for each in entries}
    _save_report(ctx, sorted(rows.values(), key=lambda row: row["file"]))


@tool(effect=Read())
def find_outcomes(ctx: Context, documents: dict[str, str]) -> list[ReportRow]:
    """The rows of those files whose documents are in the ERP.

    Args:
        documents: Each by its file.
    """
    posted = find_posted(ctx, list(documents.values()))
    found = [(file, posted[each]) for file, each in documents.items() if each in posted]
    return [ReportRow.of(x.bill, "posted", f"{x.id}.").model_copy(update={"file": file}) for file, x in found]


@tool(effect=Read(), timeout="3m")
def save_export(ctx: Context, export: str) -> list[str]:
    """Save the bills of an export in Xero's format. Returns the paths."""
    return _save_export(ctx, export)


def _save_report(ctx: Context, rows: Iterable[Mapping[str, str]]) -> None:
    # The byte order mark tells Excel that this is UTF-8.
    ctx.files.write(REPORT, "\ufeff" + _csv(list(ReportRow.model_fields), rows))


def _save_export(ctx: Context, export: str) -> list[str]:
    paths = []
    for place, sheet in enumerate(xero.sheets(exported(ctx, export), settings.xero()), 1):
        name = re.sub(r"[^\w-]", "_", f"{export}" if place == 1 else f"{export}-{place}")
        paths.append(ctx.files.write(f"{OUTPUTS}/xero-bills-{name}.csv", _csv(xero.COLUMNS, sheet)).path)
    return paths


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, str | Decimal]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: str | Decimal) -> str:
    """Format a cell and escape formulas: a seller chooses its own name, which a spreadsheet could run."""
    if isinstance(value, Decimal):
        return figure(value)
    return f"'{value}" if _FORMULA.match(value) else value
