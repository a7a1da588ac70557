"""An approver's edit of a bill: whether its sums still add up, and what it changed."""

from contextlib import suppress
from decimal import Decimal

from connectors.erp import Bill
from onceward import ConfigurationError, Context, NotFoundError, ToolError
from steps.payables.invoice import InvoiceFile
from steps.payables.money import figure
from steps.payables.reading import load
from steps.payables.validation import InvoiceSums, out_of_bounds, validate_sums

DOES_NOT_ADD_UP = "The edited bill does not add up."

_COMPLETED = ".completed.json"


def remember(ctx: Context, read: InvoiceFile) -> None:
    """Keep values that a model or a person gave, since reading the file again would not yield them."""
    ctx.files.write(_COMPLETED, read.model_dump_json())


def faults_of_edit(ctx: Context, bill: Bill) -> list[str]:
    """What does not add up in an edited bill. Empty if no amount was edited: those faults are among its doubts.

    A bill has no field for prepayments, rounding, allowances or charges, so these stay as the document states them.
    """
    amounts, zero = [line.net for line in bill.lines], Decimal(0)
    if read := as_read(ctx, bill):
        stated = read.as_bill()
        if _amounts(stated) == _amounts(bill):
            return []
        extras, deducted = read.owed(read.charges - read.allowances), read.owed(read.prepaid - read.rounding)
    else:  # With no document to go by, only the bounds on the amount to pay can be checked.
        return list(out_of_bounds(bill.total, bill.payable))
    lines = sum(amounts, zero) + extras if amounts else None
    tax = bill.total - bill.net
    faults = list(validate_sums(InvoiceSums(lines, len(amounts), bill.net, tax, bill.total, deducted, bill.payable)))
    if tax * bill.net < 0:
        faults.append(f"Its total of {figure(bill.total)} is less than its net amount, {figure(bill.net)}.")
    return faults


def _amounts(bill: Bill) -> list[Decimal]:
    return [bill.net, bill.total, bill.payable, *(line.net for line in bill.lines)]


def as_read(ctx: Context, bill: Bill) -> InvoiceFile | None:
    with suppress(NotFoundError, ConfigurationError, ToolError):
        if ctx.files.exists(_COMPLETED):
            read = InvoiceFile.model_validate_json(ctx.files.read_bytes(_COMPLETED))
            if read.document == bill.document:
                return read
        if isinstance(again := load(ctx, None, bill.file)[0], InvoiceFile) and again.document == bill.document:
            return again
    return None


def changes(read: Bill, bill: Bill) -> str | None:
    """Describe an approver's edit for the report, or return None if nothing changed."""
    changed = [
        "its lines" if name == "lines" else f"{name.replace('_', ' ')} from {_shown(old)} to {_shown(new)}"
        for (name, old), (_, new) in zip(read, bill, strict=True)
        if old != new
    ]
    return f"It was edited: {'; '.join(changed)}." if changed else None


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return figure(value) if isinstance(value, Decimal) else "none" if value is None else str(value)
