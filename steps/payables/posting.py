"""The approval policy that guards posting, the preview that an approver sees, and the rules for the ERP's tools."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Protocol

from pydantic import ValidationError

from connectors.erp import Bill, BilledOrder, BilledProgress, BillLine, Booking, ErpState, OrderLine
from onceward import Approval, Context, Keyed, Preview, Read, ToolError
from onceward.catalog import ToolRule
from steps.payables import settings
from steps.payables.edits import DOES_NOT_ADD_UP, faults_of_edit
from steps.payables.erp_state import draft, look_up
from steps.payables.line_matching import Pair, name_of, pair_lines
from steps.payables.matching import match
from steps.payables.money import count, figure, money
from steps.payables.readable import readable_invoice

_MAX_ROWS = 100
_AGAIN = "then send the run any message to match again"
_REMEDIES = {
    "Unknown supplier": f"Add the supplier to the ERP, {_AGAIN}.",
    "New bank account": f"Confirm the account through a contact that you had before. Record it in the ERP, {_AGAIN}.",
    "Not received": f"Record the receipt in the ERP, {_AGAIN}.",
    "No order": f"Edit the order reference; or record the order in the ERP, {_AGAIN}.",
    "Unknown order": f"Edit the order reference; or record the order in the ERP, {_AGAIN}.",
    "Not ordered": "If it was ordered under another name, edit that line's order line.",
}

POST_BILL = "erp.post_bill"
EXPORT_BILLS = "erp.export_bills"
APPROVERS = "payables"
SOLE_APPROVER = "payables-alone"


def comparison(bill: Bill, booking: Booking, erp_state: ErpState) -> dict[str, object]:
    """What the approver sees. If any of it changes during the wait, the approver is asked again."""
    order = erp_state.find_order(booking.order) if booking.order else None
    rows = list(_rows(bill, order))
    shown: dict[str, object] = {
        "held because": "\n".join(booking.holds) or "Nothing holds it now.",
        "supplier": f"{bill.seller} ({booking.supplier or 'unknown'})",
        "invoice": f"{bill.number} of {bill.issue_date}",
        "to pay" if bill.payable >= 0 else "credit": money(abs(bill.payable), bill.currency),
        "order": booking.order or "none",
        "net": money(bill.net, bill.currency),
        "account": booking.account or "none",
        "file": bill.file,
    }
    kinds = [each.partition(":")[0] for each in booking.holds]
    if remedies := dict.fromkeys(_REMEDIES[each] for each in kinds if each in _REMEDIES):
        shown["to clear it"] = "\n".join(remedies)
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS:] = [_row(f"and {len(rows) - _MAX_ROWS} more lines")]
    return shown | {"side by side": [*rows, _totals(bill, order)]}


def _rows(bill: Bill, order: BilledOrder | None) -> Iterator[dict[str, str]]:
    pairs = list(pair_lines(bill, order)) if order else [Pair(each, None) for each in bill.lines]
    for pair in pairs:
        name = pair.billed.name or pair.billed.item or (name_of(pair.ordered) if pair.ordered else "")
        yield _row(name, _invoiced(pair.billed), *(_ordered(pair.ordered, order) if order and pair.ordered else ()))
    paired = {pair.ordered.id for pair in pairs if pair.ordered}
    if order:
        yield from (_row(name_of(each), "-", *_ordered(each, order)) for each in order.lines if each.id not in paired)


def _row(item: str, invoice: str = "-", order: str = "-", received: str = "-", before: str = "-") -> dict[str, str]:
    return {"item": item, "invoice": invoice, "order": order, "received": received, "billed before": before}


def _totals(bill: Bill, order: BilledOrder | None) -> dict[str, str]:
    if order is None:
        return _row("Net", money(bill.net, bill.currency))
    before = ", ".join(money(amount, currency) for currency, amount in order.billed.items()) or "-"
    return _row("Net", money(bill.net, bill.currency), money(order.amount, order.currency), before=before)


def _invoiced(line: BillLine) -> str:
    return _priced(line.quantity, round(line.net / line.quantity, 4)) if line.quantity else figure(line.net)


def _ordered(line: OrderLine, order: BilledOrder) -> tuple[str, str, str]:
    received = "service" if line.received is None else count(line.received)
    if line.receipts:
        received += f" ({', '.join(line.receipts[-3:])})"
    return _priced(line.quantity, line.price), received, count(order.progress.get(line.id, BilledProgress()).quantity)


def _priced(quantity: Decimal, price: Decimal) -> str:
    return f"{count(quantity)} at {figure(price)}"


class _Arguments(Protocol):
    """What the callbacks of `erp.post_bill` are given."""

    bill: object


def _bill(args: _Arguments) -> Bill:
    """Validate the bill, since its JSON Schema accepts some invalid values, such as the 31st of February."""
    try:
        return Bill.model_validate(args.bill)
    except ValidationError as error:
        first = error.errors()[0]
        raise ToolError(f"The bill's {'.'.join(map(str, first['loc']))} is not valid: {first['msg']}.") from None


def title_of(bill: Bill) -> str:
    return f"{bill.seller}, {bill.number}, {money(bill.payable, bill.currency)}"


def _identity(ctx: Context, args: _Arguments) -> str:
    """The deduplication key: the document and its matched fields, since an edit of these can raise a new hold."""
    return _bill(args).model_dump_json(
        exclude={"file", "issue_date", "printed_date", "due_date", "terms", "total", "payable"}
    )


def _is_held(ctx: Context, bill: Bill) -> bool:
    (erp_state,) = look_up(ctx, [bill])
    # After a crash the bill may be in already, and must not be taken for a repeat of itself.
    if erp_state.find_bill(bill.document):
        return False
    if faults_of_edit(ctx, bill):
        return True  # Its preview then refuses it, so that no approval can post it.
    booking = match(bill, erp_state, settings.policy())
    if not booking.holds:
        draft(ctx, bill, booking, erp_state)  # A held bill is drafted by its preview instead.
    return bool(booking.holds)


def _preview(ctx: Context, args: _Arguments) -> Preview:
    bill = _bill(args)
    (erp_state,) = look_up(ctx, [bill])
    earlier = erp_state.find_bill(bill.document)
    if not earlier and (faults := faults_of_edit(ctx, bill)):
        raise ToolError(" ".join([DOES_NOT_ADD_UP, *faults]))
    booking = earlier.booking if earlier else match(bill, erp_state, settings.policy())
    draft(ctx, bill, booking, erp_state)
    shown, document = comparison(bill, booking, erp_state), readable_invoice(ctx, bill)
    return Preview(shown, amount=bill.payable, currency=bill.currency, document=document)


def approvals(*, when: Callable[[Context, Any], bool], preview: Callable[[Context, Any], object]) -> list[Approval]:
    """The approval rules. Only a sole user may approve their own run, checked at dispatch as `.env` loads late."""

    def rule(role: str, *, alone: bool) -> Approval:
        def applies(ctx: Context, args: object) -> bool:
            return alone == (not settings.named_approvers()) and when(ctx, args)

        # A message only triggers a new match: the workflows ignore its text, and the reader then proposes nothing.
        return Approval(role, when=applies, preview=preview, allow_self=alone, allow_steerers=True)

    return [rule(SOLE_APPROVER, alone=True), rule(APPROVERS, alone=False)]


RULES = (
    ToolRule("erp.*", hidden=True),
    ToolRule("erp.look_up", effect=Read()),
    ToolRule("erp.find_bills", effect=Read()),
    ToolRule("erp.find_dated_bills", effect=Read()),
    ToolRule("erp.read_export", effect=Read()),
    ToolRule(EXPORT_BILLS, hidden=False, effect=Keyed(ttl="3650d"), repeatable=True),
    # A draft changes no books and can be saved any number of times, so the policy may do it as it would a read.
    ToolRule("erp.draft_bill", effect=Read()),
    ToolRule(
        POST_BILL,
        hidden=False,
        effect=Keyed(ttl="3650d"),  # The ERP keeps a key as long as its bill.
        title=lambda args: title_of(Bill.model_validate(args.bill)),
        identity=_identity,
        approval=approvals(when=lambda ctx, args: _is_held(ctx, _bill(args)), preview=_preview),
        retries=10,  # Of the bills that are posted on one order at the same moment, all but one are checked again.
    ),
)
