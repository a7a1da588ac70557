"""Accounts for every amount on a page: each is a line, a step on the way to the amount to pay, or a repeat of one."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, combinations, product

from steps.payables.formats.page import vocabulary
from steps.payables.formats.page.captions import find_entries, role_of
from steps.payables.formats.page.layout import Cell, Row, Text
from steps.payables.formats.page.lines import is_table_head
from steps.payables.formats.page.numbers import decimal_mark, find_numbers
from steps.payables.formats.page.sums import stretches
from steps.payables.formats.page.vocabulary import is_standing_term, payment_words, unknown_words, words_of
from steps.payables.invoice import Invoice, Proposal

_CENT = Decimal("0.011")
_ZERO = Decimal(0)
_SUMS = ("net", "tax", "total", "payable", "prepaid", "rounding", "allowances", "charges")
_TOTALS = ("net", "subtotal", "total", "gross", "due")


class Amounts:
    """A page's amounts, against the values that are to be posted. Signs count only in the column of the lines."""

    def __init__(self, text: Text, values: Proposal | Invoice) -> None:
        self._text, self._values, self._mark = text, values, decimal_mark(text.whole)
        self._sum = {name: abs(getattr(values, name) or _ZERO) for name in _SUMS}
        self._entries = find_entries(text, self._mark)
        self.captioned = {each.row for each in self._entries}
        self._in_cell = {cell: found for cell in text.cells if (found := self._money(cell.text))}
        self._in_row: dict[Row, list[Decimal]] = {}
        for cell, found in self._in_cell.items():
            self._in_row.setdefault(cell.row, []).extend(map(abs, found))
        total = self._sum["total"]
        stated = [x.row for x in self._entries if abs(x.value) == total and x.role in ("gross", "total")]
        stated = stated or [row.index for row, found in self._in_row.items() if total in found]
        self.total_row = max((x for x in stated if text.rows[x].page == text.rows[stated[0]].page), default=0)

    def unexplained(self, in_xml: set[Decimal]) -> Iterator[Cell]:
        """Yield cells with an unexplained amount. Above its sums, a hybrid may lay out its XML's figures freely."""
        above = (row for row, found in self._in_row.items() if row.index < self.first_sum_row and set(found) <= in_xml)
        explained = {*self.lines, *self._sum_rows(), *above}
        total = next((x for x in reversed(self._in_cell) if x.row.index == self.total_row), None)
        for cell in self._text.cells:
            if cell.row not in explained:
                amounts = set(map(abs, self._in_cell.get(cell, ())))
                if (amounts and not (self._restates(cell, amounts) or self._in_standing_terms(cell))) or (
                    total and not amounts and cell.row not in self.table and _is_whole_amount(cell, total)
                ):
                    yield cell

    @cached_property
    def first_sum_row(self) -> int:
        rows = (x.row for x in self._entries if x.role in _TOTALS and abs(x.value) in self._before_tax)
        return max((row for row in rows if row <= self.total_row), default=self.total_row)

    @cached_property
    def lines(self) -> list[Row]:
        """The first rows whose amounts, one under the other, come to the total or to what it is worked out from."""
        closing = {each.row for each in self._entries if each.role in _TOTALS}
        cells = [
            cell
            for cell in self._in_cell
            if cell.row.index not in closing and (cell.row.index < self.total_row or len(cell.row.cells) > 2)
        ]
        found: list[list[Row]] = []
        for side, edge in {(side, round(getattr(x, side) / 8) * 8) for x in cells for side in ("left", "right")}:
            column = [cell for cell in cells if abs(getattr(cell, side) - edge) <= 16]
            for start in range(min(len(column), 4)):
                running = [_ZERO]
                for cell in column[start:]:
                    amount = self._in_cell[cell][-1]
                    carried = amount == running[-1] and vocabulary.CARRIED.search(cell.row.folded)
                    running.append(running[-1] + (0 if carried else amount))
                for targets in (self._before_tax, {self._sum["total"]}):
                    if ends := [
                        at for at, x in enumerate(running) if at and any(abs(abs(x) - y) < _CENT for y in targets)
                    ]:
                        found.append([each.row for each in column[start : start + ends[-1]]])
                        break
        # A row with only a caption and an amount could as well be a deduction that happens to equal the sum.
        found = [rows for rows in found if rows[1:] or rows[0].index < self.first_sum_row or self._is_priced(rows[0])]
        first = min(found, key=lambda rows: (rows[0].index, -len(rows), rows[-1].index), default=[])
        # Where every quantity is 1 the prices add up too, and a line's amount may stand a row below its price.
        lower = [row.next for row in first if row.next and len(self._in_row.get(row.next, ())) == 1]
        return [*first, *lower] if lower in found and not any(words_of(x.text) for x in lower) else first

    @cached_property
    def table(self) -> set[Row]:
        """The lines, with their head and the rows on to which they wrap."""
        rows, table = self._text.rows, set[Row]()
        for page in {row.page for row in self.lines}:
            first, last = (pick(row.index for row in self.lines if row.page == page) for pick in (min, max))
            heads = (row.index for row in rows[max(first - 12, 0) : first] if row.page == page and is_table_head(row))
            first = max(heads, default=first)
            while first and rows[first - 1].adjoins_next() and not re.search(r"\d", rows[first - 1].text):
                first -= 1
            indent = min(row.cells[0].left for row in rows[first : last + 1]) + 10
            while (wrap := rows[last].next) and wrap.index not in self.captioned:
                # Words that start at the margin under the last line may as well be a remark.
                indented = wrap.cells[0].left > indent
                listed = indented or wrap.cells[1:] or wrap.text[0].isdigit() or wrap.text[0].islower()
                if not (listed and rows[last].adjoins_next(4 if indented else 1.9)):
                    break
                last += 1
            table.update(rows[first : last + 1])
        return table

    @cached_property
    def _prices(self) -> set[Decimal]:
        return {abs(each.value) for row in self.lines for each in find_numbers(row.text, self._mark)}

    def _money(self, words: str) -> list[Decimal]:
        if self._mark == ",":
            words = re.sub(r"\b[0-3]\d\.[01]\d\.(?!\d)", "", words)  # A day without its year.
        return [each.value for each in find_numbers(words, self._mark) if each.money and each.value]

    def _is_priced(self, row: Row) -> bool:
        return len(list(find_numbers(row.text, self._mark))) > 2

    @cached_property
    def _adjustments(self) -> dict[Decimal, set[int]]:
        """What runs of discounts and charges above the total come to, with their rows."""
        entries = [x for x in self._entries if x.role in ("discount", "charge") and x.value and x.row < self.total_row]
        found: dict[Decimal, set[int]] = {}
        for run in stretches(entries[-12:]):
            change = sum((abs(x.value) * (1 if x.role == "charge" else -1) for x in run), _ZERO)
            found.setdefault(change, set()).update(x.row for x in run)
        return found

    @cached_property
    def _summary(self) -> list[Row]:
        """Rows of bare figures that end in the total, as under the heads "Goods, Discount, Net, Tax, Total"."""
        sums = {self._sum["net"], self._sum["total"]}
        return [
            row for row, found in self._in_row.items() if found[2:] and sums <= set(found) and not words_of(row.text)
        ]

    @cached_property
    def _before_tax(self) -> set[Decimal]:
        """The net amount, and the sums from which printed discounts and charges lead to it."""
        net = self._sum["net"]
        return {net, *(net - each for each in self._adjustments), *(self._in_row[x][0] for x in self._summary)}

    def _sum_rows(self) -> Iterator[Row]:
        rows, net = self._text.rows, self._sum["net"]
        lines = [self._in_row[row][-1] for row in self.lines]
        sections = {abs(b - a) for a, b in combinations([_ZERO, *accumulate(lines[:200])], 2)}
        stated = {abs(x.value) for x in self._entries if x.role in ("net", "subtotal")} | {sum(lines, _ZERO)}
        adjusted = {row for change, run in self._adjustments.items() if net - change in stated for row in run}
        for role, whole in (("tax", "tax"), ("net", "net"), ("paid", "prepaid")):
            for run in stretches([x for x in self._entries if x.role == role and x.value][:50]):
                if abs(sum(abs(x.value) for x in run) - self._sum[whole]) < _CENT:
                    yield from (rows[x.row] for x in run if len(self._in_row.get(rows[x.row], ())) < 2)
        for entry in self._entries:
            subtotal = entry.role in _TOTALS[:3] and abs(entry.value) in sections and entry.row < self.total_row
            converted = entry.role == "tax" and (entry.sign or "").isupper() and entry.sign != self._values.currency
            if subtotal or converted:
                yield rows[entry.row]
        yield from (rows[each] for each in adjusted)
        breakdown = [x for x, found in self._in_row.items() if found[1:] and vocabulary.ADJUSTMENT.search(x.folded)]
        change = sum(self._in_cell.get(row.cells[-1], [_ZERO])[-1] for row in breakdown if row not in self.table)
        if self._adjustments.get(Decimal(change), set()) & adjusted:
            yield from breakdown
        yield from self._summary
        if adjusted or any(self._in_row[row][0] != net for row in self._summary):
            # The steps to the net amount are proved, and above them a page may show how it worked each one out.
            above = rows[: self._summary[0].index if self._summary else self.first_sum_row]
            yield from (
                row for row in above if vocabulary.ADJUSTMENT.search(row.folded) and not payment_words(row.text)
            )

    def _restates(self, cell: Cell, amounts: set[Decimal]) -> bool:
        """Whether the cell only repeats explained amounts, with no unknown word that could change their meaning."""
        captions = (cell, *cell.row.cells[: cell.row.cells.index(cell)][::-1], cell.above)
        caption = next((x.text for x in captions if x and words_of(x.text)), "")
        role = role_of(" ".join(words_of(caption))) or role_of(re.split(r"\d+[.,]\d", caption)[0])
        if not words_of(cell.row.text) and amounts <= self._taxed(cell.row):
            return True
        priced = amounts <= self._prices
        known = not unknown_words(caption) or re.search(r"(?i)pri(?:ce|x|js)|preis", caption)
        if priced and not role and caption and known and cell.row.index < self.first_sum_row:
            return True
        if cell.row in self.table and role != "paid" and not payment_words(caption):
            # The lines add up without it, so it is a detail of one, unless it stands in their column or after them.
            detail = cell.row.index < self.lines[-1].index or known or role == "discount"
            if cell.right < self.lines[-1].cells[-1].left and (priced or detail):
                return True
        if field := {"paid": "prepaid", "discount": "allowances", "charge": "charges"}.get(role or ""):
            return amounts == {self._sum[field]}
        if not payment_words(caption) and amounts <= self._taxed(cell.row):
            return True
        if amounts == {self._sum["prepaid"]}:
            return True
        if (
            min(self._in_cell[cell]) < 0 < (self._values.total or 0)
            and self._values.kind != "credit_note"
            and role != "rounding"
        ):
            return False
        # Where the rules know no caption for a sum, it may stand under any, on the way to the total.
        uncaptioned = set(self._sum.values()) - {abs(each.value) for each in self._entries}
        if amounts <= uncaptioned and (cell.row.index <= self.total_row or self._sum["prepaid"]):
            return True
        return amounts <= {*self._sum.values(), *self._before_tax} and (bool(role) or not unknown_words(caption))

    def _taxed(self, row: Row) -> set[Decimal]:
        """The amounts that a tax row explains: the base, its parts, and the tax that the rate gives."""
        if words_of(row.text) and not vocabulary.TAX.search(row.folded):
            return set()
        numbers = [abs(each.value) for cell in row.cells for each in find_numbers(cell.text, self._mark)][:8]
        found = set()
        for base, rate, part in product(numbers, repeat=3):
            plausible = base and rate <= 30 and part <= self._sum["tax"] and (part or not rate)
            if plausible and abs(base * rate / 100 - part) < 2 * _CENT:
                steps = (pair for pair in combinations(numbers, 2) if base in (sum(pair), abs(pair[0] - pair[1])))
                found |= {base, part, base + part, *(each for pair in steps for each in pair)}
        return set(numbers) if found and not words_of(row.text) else found

    def _in_standing_terms(self, cell: Cell) -> bool:
        sentences = cell.sentences if words_of(cell.text) else [cell.row.text]
        return all(is_standing_term(each) for each in [x for x in sentences if self._money(x)] or sentences)


def _is_whole_amount(cell: Cell, total: Cell) -> bool:
    """A number without cents that stands among the sums."""
    aligned = min(abs(cell.right - total.right), abs(cell.left - total.left)) < 14
    near = cell.row.page == total.row.page and -4 < cell.row.index - total.row.index < 6
    return aligned and near and bool(re.fullmatch(r"[-(]?[1-9]\d{0,2}(?:[,.' ]?\d{3})?[)-]?", cell.text))
