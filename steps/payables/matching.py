"""The hold rule: where a bill belongs, and whether a person must see it, given the ERP as it is now."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from connectors.erp import Bill, BilledOrder, Booking, ErpState, Supplier
from connectors.erp.normalization import loose
from steps.payables.line_matching import allocate, line_holds
from steps.payables.money import money
from steps.payables.settings import Policy

# What sellers write when the format wants an order reference and they have none.
_PLACEHOLDERS = frozenset({"na", "none", "nil", "null", "unknown", "notapplicable", "nopo", "keine", "ohne", "nvt"})


def match(bill: Bill, erp: ErpState, policy: Policy) -> Booking:
    threshold = policy.threshold(bill.currency)
    supplier = _choose_supplier(bill, erp.suppliers)
    number = _quoted_order(bill, erp)
    if supplier and not number:
        number = _only_fitting_order(bill, supplier, erp, threshold)
    account = _choose_account(bill, supplier)
    order = erp.find_order(number) if number else None
    comparable = order if order and order.currency == bill.currency else None
    settles = _settled(bill, comparable) if comparable else Decimal(0)
    holds = (
        *_supplier_holds(bill, supplier, erp.suppliers, account),
        *(_number_holds(bill, supplier, account) if supplier else ()),
        *_company_holds(bill, policy.companies),
        *_repeat_holds(bill, supplier, erp),
        *_order_holds(bill, supplier, number, order),
        *(_amount_holds(bill, order, threshold, settles) if order else ()),
        *(line_holds(bill, comparable, policy) if comparable else ()),
        *bill.doubts,
    )
    return Booking(
        supplier=supplier.id if supplier else None,
        supplier_name=supplier.name if supplier else None,
        order=number,
        account=account,
        holds=holds,
        allocations=allocate(bill, order) if order else (),
        settles=settles,
    )


def _same(one: str | None, other: str | None) -> bool:
    return bool(one and other and loose(one) == loose(other))


def _choose_supplier(bill: Bill, candidates: Sequence[Supplier]) -> Supplier | None:
    """Match by name and tax id, else by a name that no tax id contradicts, else by tax id. None if ambiguous."""
    named = [each for each in candidates if _same(each.name, bill.seller)]
    best = (
        [each for each in named if _same(each.tax_id, bill.tax_id)]
        or [each for each in named if not (each.tax_id and bill.tax_id)]
        or [each for each in candidates if _same(each.tax_id, bill.tax_id)]
    )
    return best[0] if len(best) == 1 else None


def _choose_account(bill: Bill, supplier: Supplier | None) -> str | None:
    on_record = supplier.accounts if supplier else ()
    agreed = [known for known in on_record if any(_same(known, offered) for offered in bill.accounts)]
    return next(iter(agreed or bill.accounts or on_record), None)


def _quoted_order(bill: Bill, erp: ErpState) -> str | None:
    quoted = bill.order_reference or ""
    if order := erp.find_order(quoted):
        return order.number
    return None if not quoted.strip("-./?0 ") or loose(quoted) in _PLACEHOLDERS else quoted


def _only_fitting_order(bill: Bill, supplier: Supplier, erp: ErpState, threshold: Decimal) -> str | None:
    """For a bill that quotes no order: the supplier's one order whose open amount it would settle."""
    gaps = {}
    for order in erp.orders:
        if order.supplier == supplier.id and order.currency == bill.currency and bill.net > 0:
            left = order.amount - _billed(order)
            if left > 0:
                gaps[order.number] = abs(left - bill.net)
    fitting = [each for each in gaps if gaps[each] == 0] or [each for each in gaps if gaps[each] <= threshold]
    return fitting[0] if len(fitting) == 1 else None


def _billed(order: BilledOrder) -> Decimal:
    return sum(order.billed.values(), Decimal(0))


def _settled(bill: Bill, order: BilledOrder) -> Decimal:
    """A final invoice bills the whole and deducts what was prepaid, which must not count against the order twice."""
    if bill.advance or not bill.total > max(bill.payable, Decimal(0)):
        return Decimal(0)
    return max(min(order.advanced, round((bill.total - bill.payable) * bill.net / bill.total, 2)), Decimal(0))


def _company_holds(bill: Bill, companies: Sequence[str]) -> Iterator[str]:
    if companies and bill.buyer and not any(_same(bill.buyer, each) for each in companies):
        yield f"Other company: it is addressed to {bill.buyer}, not to {' or '.join(companies)}."


def _supplier_holds(
    bill: Bill, supplier: Supplier | None, candidates: Sequence[Supplier], account: str | None
) -> Iterator[str]:
    if supplier is None:
        near = ", ".join(f"{each.id} (tax id {each.tax_id or 'none'})" for each in candidates)
        who = f"{bill.seller} (tax id {bill.tax_id})" if bill.tax_id else bill.seller
        yield f"Unknown supplier: {who} " + (f"is not clearly {near}." if near else "is not in the ERP.")
    elif account and account not in supplier.accounts:
        yield f"New bank account: {account}. The ERP has {', '.join(supplier.accounts) or 'none'} for {supplier.id}."


def _number_holds(bill: Bill, supplier: Supplier, account: str | None) -> Iterator[str]:
    """Hold for each unknown printed number, even beside a known account: the page may announce a change."""
    known = [*supplier.accounts, *filter(None, (account, supplier.tax_id))]
    for number in bill.printed_numbers:
        if not any(_is_part_of(number.digits, each) for each in known):
            yield (
                f"New bank account: {number.digits} may be one, on {number.spot}. "
                f"The ERP has {', '.join(supplier.accounts) or 'none'} for {supplier.id}."
            )


def _is_part_of(printed: str, known: str) -> bool:
    """An IBAN contains the national number, and either side may put the bank's code before the account's number."""
    if known[:2].isalpha() and loose(printed) in loose(known):
        return True
    return any(
        loose(one[match.start() :]) == loose(other)
        for one, other in ((printed, known), (known, printed))
        for match in re.finditer(r"^|(?<= )", one)
    )


def _repeat_holds(bill: Bill, supplier: Supplier | None, erp: ErpState) -> Iterator[str]:
    for earlier in erp.bills:
        first = earlier.bill
        # The seller is compared too, since it may have been unknown, or had another id, when the first was posted.
        if _same(first.number, bill.number) and (
            (supplier and supplier.id == earlier.booking.supplier)
            or _same(first.seller, bill.seller)
            or (_same(first.tax_id, bill.tax_id) and not (supplier and earlier.booking.supplier))
        ):
            yield (
                f"Repeated number: {first.number} is already posted from {first.file} "
                f"({first.issue_date}, {money(first.payable, first.currency)})."
            )


def _order_holds(bill: Bill, supplier: Supplier | None, number: str | None, order: BilledOrder | None) -> Iterator[str]:
    if number is None:
        if supplier:
            yield f"No order: it quotes none, and no single open order fits {money(bill.net, bill.currency)} net."
    elif order is None:
        yield f"Unknown order: {number} is not in the ERP."
    elif supplier is None or order.supplier != supplier.id:
        yield f"Other supplier: order {number} was placed with {order.supplier}."


def _amount_holds(bill: Bill, order: BilledOrder, threshold: Decimal, settles: Decimal) -> Iterator[str]:
    currency = order.currency
    if others := {bill.currency, *order.billed} - {currency}:
        yield f"Other currency: order {order.number} is in {currency}, and is billed in {', '.join(sorted(others))}."
        return
    before = _billed(order) - settles
    excess = before + bill.net - order.amount
    if bill.net > 0 and excess > threshold:
        yield (
            f"Over the order by {money(excess, currency)} (threshold {money(threshold, currency)}): "
            f"{order.number} is for {money(order.amount, currency)} net, "
            + (f"{money(before, currency)} is billed already, " if before else "")
            + f"and this bills {money(bill.net, currency)}."
        )
    if bill.net < 0 and before + bill.net < 0:
        yield (
            f"Credit too large: it credits {money(-bill.net, currency)} net, "
            f"and {money(before, currency)} is billed on {order.number}."
        )
