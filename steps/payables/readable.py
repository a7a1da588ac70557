"""An XML invoice as a person would read it on paper."""

from connectors.erp import Bill
from onceward import Context
from steps.payables.edits import as_read
from steps.payables.invoice import Line
from steps.payables.money import count, figure, money

_MAX_LINES = 200


def readable_invoice(ctx: Context, bill: Bill) -> dict[str, object] | None:
    """What the file states, whatever an approver has edited. None for a page, which is shown as it is."""
    if (read := as_read(ctx, bill)) is None or read.syntax == "page":
        return None
    lines = [_line(each) for each in read.lines[:_MAX_LINES]]
    if more := len(read.lines) - len(lines):
        lines.append({"item": f"and {more:,} more lines"})
    sums = {
        "allowances": read.allowances or None,
        "charges": read.charges or None,
        "net": read.net,
        "tax": read.tax,
        "total": read.total,
        "paid already": read.prepaid or None,
        "rounding": read.rounding or None,
        "to pay" if read.kind == "invoice" else "credit": read.payable,
    }
    parts = {
        read.kind: read.number,
        "from": read.seller,
        "VAT id": read.seller_tax_id,
        "to": read.buyer,
        "date": read.issue_date,
        "due": read.due_date,
        "order": read.order_reference,
        "lines": lines,
        **{name: money(amount, read.currency) for name, amount in sums.items() if amount is not None},
        "payee": read.payee,
        "account": "\n".join(read.accounts),
    }
    return {name: value for name, value in parts.items() if value}


def _line(line: Line) -> dict[str, str]:
    price = "" if line.unit_price is None else figure(line.unit_price)
    if price and line.price_base_quantity not in (None, 1):
        price += f" for {line.price_base_quantity}"
    return {
        "item": line.name or line.seller_item_id or "",
        "quantity": "" if line.quantity is None else count(line.quantity),
        "price": price,
        "amount": "" if line.net is None else figure(line.net),
    }
