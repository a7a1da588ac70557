"""The cumulative match by line: two-way against the order, and for goods three-way against the receipts.

Few invoices cite the order's lines, so item ids and names pair them too.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from connectors.erp import Allocation, Bill, BilledOrder, BilledProgress, BillLine, OrderLine
from connectors.erp.normalization import line_key, loose
from steps.payables.money import count, money
from steps.payables.settings import Policy

_UNITS = (
    "h87 c62 ea pce nar xpp pc pcs piece pieces each unit units st stk stück",
    "hur h hr hrs hour hours std",
    "day days d",
    "mon month months",
    "kgm kg",
    "grm g",
    "tne t",
    "ltr l litre litres liter liters",
    "mtr m metre metres meter meters",
    "mtk m2",
    "mtq m3",
    "xbx bx box boxes",
    "xpk pk pack packs",
    "set sets",
)
_UNIT_CODES = {name: names.split()[0] for names in _UNITS for name in names.split()}

_ROUNDING = Decimal("0.01")


@dataclass(frozen=True)
class Pair:
    billed: BillLine
    ordered: OrderLine | None

    @property
    def quantity(self) -> Decimal:
        """The billed quantity, or else as much as the line's amount buys at the order's price."""
        if self.billed.quantity is not None:
            return self.billed.quantity
        return round(self.billed.net / self.ordered.price, 4) if self.ordered and self.ordered.price else Decimal(0)

    @property
    def units_differ(self) -> bool:
        units = [loose(each.unit) for each in (self.billed, self.ordered) if each and each.unit]
        return len({_UNIT_CODES.get(each, each) for each in units}) > 1


def pair_lines(bill: Bill, order: BilledOrder) -> Iterator[Pair]:
    if not bill.lines and len(order.lines) == 1:
        yield Pair(BillLine(net=bill.net), order.lines[0])
    taken = {name: each.quantity for name, each in order.progress.items()}
    for billed in bill.lines:
        pairs = [Pair(billed, each) for each in _candidates(billed, order.lines)]
        # One item may be on several lines, at other prices or for other dates.
        pair = min(pairs, key=lambda each: _misfit(each, taken), default=Pair(billed, None))
        if pair.ordered:
            taken[pair.ordered.id] = taken.get(pair.ordered.id, Decimal(0)) + pair.quantity
        yield pair


def _misfit(pair: Pair, taken: dict[str, Decimal]) -> tuple[bool, Decimal]:
    assert pair.ordered
    after = taken.get(pair.ordered.id, 0) + pair.quantity
    return not 0 <= after <= pair.ordered.quantity, abs(pair.billed.net - pair.quantity * pair.ordered.price)


def _candidates(billed: BillLine, lines: Sequence[OrderLine]) -> list[OrderLine]:
    item, name = loose(billed.item or ""), loose(billed.name or "")
    possible = [each for each in lines if not (item and each.item) or loose(each.item) == item]
    if billed.order_line:
        return [each for each in possible if line_key(each.id) == line_key(billed.order_line)]
    words = _words(billed.name or "")
    alike = [each for each in possible if any(x and words and (x <= words or words <= x) for x in _names(each))]
    return (
        [each for each in possible if item and each.item]
        or [each for each in possible if name and loose(each.description) == name]
        or (alike if len({(each.item, each.description) for each in alike}) == 1 else [])
    )


def _names(line: OrderLine) -> list[frozenset[str]]:
    return [_words(line.description), _words(line.item or "")]


def _words(text: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") or word for word in re.findall(r"\w+", text.casefold()))


def allocate(bill: Bill, order: BilledOrder) -> tuple[Allocation, ...]:
    """Allocate a bill to the order's lines. An undercharge cannot offset an overcharge; only a credit can."""
    if not order.lines or bill.advance:
        return ()
    found: dict[str, Allocation] = {}
    for pair in _counted(bill, order):
        if line := pair.ordered:
            comparable = order.currency == bill.currency and not pair.units_differ
            gap = round(pair.billed.net - pair.quantity * line.price, 2) if comparable else Decimal(0)
            excess = gap if abs(gap) > _ROUNDING and gap * pair.billed.net > 0 else Decimal(0)
            before = found.get(line.id, BilledProgress())
            found[line.id] = Allocation(
                line=line.id, quantity=before.quantity + pair.quantity, excess=before.excess + excess
            )
    charges = bill.net - sum(each.net for each in bill.lines)
    if bill.lines and bill.net > 0 and charges > _ROUNDING and order.currency == bill.currency:
        found[""] = Allocation(line="", excess=charges)
    return tuple(found.values())


def line_holds(bill: Bill, order: BilledOrder, policy: Policy) -> Iterator[str]:
    if not order.lines:
        return
    awaited = any(each.received is not None and each.received < each.quantity for each in order.lines)
    if bill.advance:
        if awaited:
            yield f"Prepayment: it asks for money before the goods of {order.number} have arrived."
        return
    if awaited and not bill.lines and len(order.lines) > 1 and bill.net > 0:
        yield f"No lines: it does not say what it bills, and not all of {order.number} has arrived."
    for pair in _counted(bill, order):
        yield from _pair_holds(pair, order)
    allocations = {each.line: each for each in allocate(bill, order)}
    dear: list[str] = []
    for line in order.lines:
        if now := allocations.get(line.id):
            before = order.progress.get(line.id, BilledProgress())
            yield from _quantity_holds(line, before, now)
            dear += _price_holds(line, before, now, order.currency, policy.percent)
    yield from dear or _excess_holds(order, sum((each.excess for each in allocations.values()), Decimal(0)), policy)


def name_of(line: OrderLine) -> str:
    return line.description or line.item or f"line {line.id}"


def _counted(bill: Bill, order: BilledOrder) -> list[Pair]:
    """The pairs that count against the order. A discount on an invoice frees none of the order."""
    return [each for each in pair_lines(bill, order) if each.billed.net > 0 or bill.net < 0]


def _pair_holds(pair: Pair, order: BilledOrder) -> Iterator[str]:
    billed = pair.billed
    if pair.ordered is None:
        if billed.net > 0:
            what = " ".join(filter(None, (billed.item, billed.name))) or "a line without a name"
            yield f"Not ordered: {what}, for {money(billed.net, order.currency)}, fits no line of {order.number}."
    elif pair.units_differ:
        yield f"Other unit: {name_of(pair.ordered)} is ordered in {pair.ordered.unit}, and billed in {billed.unit}."


def _quantity_holds(line: OrderLine, before: BilledProgress, now: Allocation) -> Iterator[str]:
    if now.quantity <= 0:
        return
    total = before.quantity + now.quantity
    billed = f"{count(total)} billed" + (f" with the {count(before.quantity)} before" if before.quantity else "")
    if total > line.quantity:
        yield f"More than ordered: {name_of(line)} has {billed}, and {count(line.quantity)} ordered."
    elif line.received is not None and total > line.received:
        yield f"Not received: {name_of(line)} has {billed}, and {count(line.received)} received."


def _price_holds(
    line: OrderLine, before: BilledProgress, now: Allocation, currency: str, percent: Decimal
) -> Iterator[str]:
    excess = before.excess + now.excess
    if now.excess > 0 and excess * 100 > (before.quantity + now.quantity) * line.price * percent:
        yield (
            f"Price too high: {name_of(line)} is billed {money(excess, currency)} above the order's price of "
            f"{money(line.price, currency)} each, which is more than {count(percent)}%."
        )


def _excess_holds(order: BilledOrder, now: Decimal, policy: Policy) -> Iterator[str]:
    excess, threshold = now + sum(each.excess for each in order.progress.values()), policy.threshold(order.currency)
    if now > 0 and excess > threshold:
        yield (
            f"Overcharged by {money(excess, order.currency)} (threshold {money(threshold, order.currency)}): "
            f"that is all the higher prices and extra charges on {order.number} together."
        )
