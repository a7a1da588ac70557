"""Picks the totals out of a page's amounts by arithmetic: net and tax must make the total."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate

from steps.payables.formats.page.captions import CaptionedAmount, Role
from steps.payables.money import figure
from steps.payables.validation import MAX_TAX_RATE

MAX_ENTRIES = 300

_CENT = Decimal("0.01")
_ZERO = Decimal(0)
_RATE = re.compile(r"(\d\d?(?:[.,]\d{1,3})?) ?%")


@dataclass
class PageSums:
    """The sums that a page states. None means unknown."""

    net: Decimal | None = None
    tax: Decimal | None = None
    total: Decimal | None = None
    prepaid: Decimal | None = None
    rounding: Decimal | None = None
    payable: Decimal | None = None
    doubts: list[str] = field(default_factory=list)


def find_sums(
    entries: Sequence[CaptionedAmount], amounts: set[Decimal], lines: Decimal | None, taxed: bool
) -> PageSums:
    """Find the totals. `amounts` are all the printed ones; `taxed` is whether a rate above 0 is mentioned."""
    if len(entries) > MAX_ENTRIES:
        return PageSums(doubts=[f"It prints more than {MAX_ENTRIES} sums, too many to tell which is its total."])
    proofs = _proofs(entries, lines, taxed)
    candidates = _total_candidates(entries, proofs)
    if len(candidates) != 1:
        listed = " or ".join(map(figure, sorted(candidates)[:5]))
        return PageSums(doubts=[f"Its total could be {listed}." if candidates else "No total was found on its page."])
    sums = PageSums(total=(total := candidates.pop()))
    if splits := proofs.get(total):
        splits = [each for each in splits if each[1]] or splits
        if len({tax for _, tax in splits}) > 1:
            sums.doubts.append(f"Its tax could be {' or '.join(sorted({figure(tax) for _, tax in splits}))}.")
        else:
            sums.net, sums.tax = splits[0]
    else:
        others = [f"{each.caption} {figure(each.value)}" for each in _of(entries, "net", "subtotal", "tax")]
        found = f" ({'; '.join(others[:5])})" if others else ""
        sums.doubts.append(f"No net amount and tax on its page{found} add up to its total of {figure(total)}.")
        # A bare "Total" may be before tax, and what is due may be after a prepayment.
        said = {each.role for each in entries if each.value}
        if "gross" not in said and not {"total", "due"} <= said and len(said) > 1:
            sums.total = None
            return sums
    captioned = {abs(each.value) for each in entries} | {abs(sums.net or _ZERO), abs(sums.tax or _ZERO)}
    _settle_payable(sums, total, entries, amounts - captioned)
    return sums


def adjustments(entries: Sequence[CaptionedAmount], start: Decimal, net: Decimal) -> tuple[Decimal, Decimal] | None:
    """The allowances and charges that lead from `start` to `net`, if the page prints such."""
    return next(((less, more) for less, more in _adjustments(entries) if start - less + more == net), None)


def _of(entries: Sequence[CaptionedAmount], *roles: Role) -> list[CaptionedAmount]:
    return [each for each in entries if each.role in roles]


def stretches(entries: Sequence[CaptionedAmount]) -> Iterator[Sequence[CaptionedAmount]]:
    """Every run of up to five consecutive entries, since a page may print both the parts and their sum."""
    return (entries[start:end] for start in range(len(entries)) for end in range(start + 1, len(entries) + 1)[:5])


def _adjustments(entries: Sequence[CaptionedAmount]) -> Iterator[tuple[Decimal, Decimal]]:
    yield _ZERO, _ZERO
    for stretch in stretches(_of(entries, "discount", "charge")[-8:]):
        less = sum((abs(each.value) for each in _of(stretch, "discount")), _ZERO)
        yield less, sum((each.value for each in _of(stretch, "charge")), _ZERO)


def _proofs(
    entries: Sequence[CaptionedAmount], lines: Decimal | None, taxed: bool
) -> dict[Decimal, list[tuple[Decimal, Decimal]]]:
    """For each printed total, the pairs of net amount and tax that make it."""
    tax_entries = _of(entries, "tax")
    taxes = {sum((each.value for each in stretch), _ZERO) for stretch in stretches(tax_entries)}
    if tax_entries and not tax_entries[-1].value:
        taxes.add(_ZERO)
    elif any(taxes) or taxed:
        taxes.discard(_ZERO)
    else:
        taxes.add(_ZERO)
    stated = {each.value for each in _of(entries, "net")}
    starts = {each.value for each in _of(entries, "net", "subtotal")} | ({lines} if lines is not None else set())
    starts |= set(accumulate(each.value for each in _of(entries, "net")))
    if any(taxes):
        starts |= {each.value for each in _of(entries, "total")}
    nets = {start - less + more for less, more in set(_adjustments(entries)) for start in starts}
    roundings = {_ZERO, *(each.value for each in _of(entries, "rounding")[:3] if abs(each.value) < 1)}
    proofs = {}
    for roles in (("gross", "total"), ("due",)):
        for total in {each.value for each in _of(entries, *roles)}:
            plausible = [
                tax for tax in taxes if tax * total >= 0 and abs(tax) <= abs(total - tax) * MAX_TAX_RATE + _CENT
            ]
            splits = (
                [(total - tax, tax) for tax in plausible if total - tax in stated]
                or [(total - tax, tax) for tax in plausible if any(total - tax - each in nets for each in roundings)]
                or [
                    (total - tax, tax) for tax in plausible if tax and {total - tax - _CENT, total - tax + _CENT} & nets
                ]
                or ([] if _of(entries, "net") else list(_included(total, tax_entries)))
            )
            if splits:
                proofs[total] = splits
        if proofs:
            break
    return proofs


def _included(total: Decimal, taxes: Sequence[CaptionedAmount]) -> Iterator[tuple[Decimal, Decimal]]:
    """Yield net and tax from a tax that the total includes. A receipt may print only the tax and its rate."""
    for tax in taxes:
        if (match := _RATE.search(tax.caption)) and (rate := Decimal(match[1].replace(",", "."))):  # noqa: SIM102
            if abs(total * rate / (100 + rate) - tax.value) <= _CENT:
                yield total - tax.value, tax.value


def _total_candidates(
    entries: Sequence[CaptionedAmount], proofs: dict[Decimal, list[tuple[Decimal, Decimal]]]
) -> set[Decimal]:
    """Every amount that could be the total."""
    totals = _of(entries, "gross", "total")
    if not proofs:
        return {each.value for each in totals or _of(entries, "due")}
    last = min(each.row for each in _of(entries, "gross", "total", "due") if each.value in proofs)
    parts = {part for splits in proofs.values() for split in splits for part in split}
    parts |= {each.value for each in _of(entries, "due", "net", "subtotal")}
    # Above the total, a bare "Total" that is smaller belongs to a section.
    largest = max(map(abs, proofs))
    others = (each for each in totals if each.role == "gross" or each.row > last or abs(each.value) > largest)
    return {*proofs, *(each.value for each in others if each.value not in parts)}


def _settle_payable(sums: PageSums, total: Decimal, entries: Sequence[CaptionedAmount], stray: set[Decimal]) -> None:
    """Fill in the amount to pay, or add a doubt. `stray` are the amounts whose captions are not known."""
    due = {each.value for each in _of(entries, "due")}
    payments = [each for each in _of(entries, "paid") if each.value]
    direction = -1 if total < 0 else 1
    paid = [direction * sum((abs(each.value) for each in stretch), _ZERO) for stretch in stretches(payments)]
    if len(due) > 1 and total in due and total - (rest := min(due - {total}, key=abs)) in paid and len(due) == 2:
        due = {rest}  # "Total to pay", then a payment, then the balance.
    if len(due) > 1:
        sums.doubts.append(f"The amount to pay could be {' or '.join(map(figure, sorted(due)[:5]))}.")
    elif not due and not payments:
        sums.payable = total
    elif not due or (due == {total} and payments):
        sums.doubts.append(f"It mentions a payment of {figure(abs(payments[0].value))}, but not what is left to pay.")
    else:
        payable = due.pop()
        printed = (each.value for each in _of(entries, "rounding")[:3] if abs(each.value) < 1)
        for rounding in (_ZERO, *printed):
            if (prepaid := total + rounding - payable) in (paid or [_ZERO, *(direction * each for each in stray)]):
                sums.prepaid, sums.rounding, sums.payable = prepaid, rounding, payable
                return
        sums.doubts.append(f"It asks for {figure(payable)}, and nothing explains why its total is {figure(total)}.")
