"""The table of lines. A row counts only if its quantity times its price is its amount."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from steps.payables.formats.page.layout import Cell, Row, Text
from steps.payables.formats.page.numbers import Number, find_numbers
from steps.payables.invoice import Line

_HEADS = {
    "item": r"(?:item|part|product|article) (?:no|code|number|id|#)|sku|art(?:ikel)?[. -]*(?:nr|nummer)"
    r"|ref(?:erence)?\b|code\b|codigo|codice",
    "quantity": r"(?:qty|quantity|hours|menge|anzahl|qte|quantite|aantal|hoeveelheid"
    r"|cantidad|cant|uds|quantita|q\.?ta)\b",
    "price": r"(?:unit (?:price|cost)|price|rate|(?:einzel|netto|stuck|e-)?preis|prix|p\.? ?u|(?:stuk|eenheids)?prijs"
    r"|tarief|precio|prezzo)\b",
    "name": r"(?:description|item|produ[ck]t|service|(?:artikel)?(?:beschreibung|bezeichnung)|leistung|artikel|article"
    r"|produit|designation|libelle|(?:om|be)schrijving|descripcion|concepto|descrizione|articolo)s?\b",
}
_HEAD = re.compile("|".join(rf"(?<![a-z])(?P<{name}>{words})" for name, words in _HEADS.items()))
# The codes of UN/ECE Recommendation 20, which the XML formats use.
_UNITS = {
    "H87": "pc pcs piece pieces stk stuck st stuk stuks pz pezzi",
    "C62": "ea each unit units unite unites ud uds",
    "HUR": "h hr hrs hour hours std stunden heure heures uur horas ore",
    "DAY": "day days tag tage jour jours dag dagen dias giorni",
    "KGM": "kg",
    "GRM": "g",
    "LTR": "l",
    "MTR": "m",
    "MTK": "m2",
}
_UNIT = {word: code for code, words in _UNITS.items() for word in words.split()}

_Span = tuple[float, float]


class _Placed(NamedTuple):
    number: Number
    cell: Cell
    span: _Span


def is_table_head(row: Row) -> bool:
    return _is_table_head(row.folded)


@lru_cache(maxsize=512)
def _is_table_head(folded: str) -> bool:
    found = {match.lastgroup for match in _HEAD.finditer(folded)}
    return len(found - {"item"}) >= 2 and not re.search(r"\d[.,]\d\d|:", folded)


def find_lines(text: Text, mark: str | None) -> list[Line]:
    """Read the table of lines. Trust the lines only if their sum is one that the page states."""
    lines, heads = [], dict[str, _Span]()
    for row in text.rows:
        if is_table_head(row):
            heads = dict(reversed(list(_heads(row))))
        elif {"quantity", "price"} <= set(heads) and (line := _line(row, heads, mark)):
            lines.append(line)
    return lines


def _heads(row: Row) -> Iterator[tuple[str, _Span]]:
    for cell in row.cells:
        matches = list(_HEAD.finditer(cell.folded))
        for match in matches:
            span = _span(cell, *match.span()) if len(matches) > 1 else (cell.left, cell.right)
            yield str(match.lastgroup), span


def _span(cell: Cell, start: int, end: int) -> _Span:
    return cell.words[cell.text.count(" ", 0, start)].left, cell.words[cell.text.count(" ", 0, end - 1)].right


def _gap(one: _Span, other: _Span) -> float:
    """The distance between two spans, which is negative where they overlap."""
    return max(one[0], other[0]) - min(one[1], other[1])


def _line(row: Row, heads: dict[str, _Span], mark: str | None) -> Line | None:
    numbers = [
        _Placed(each, cell, _span(cell, each.start, each.end))
        for cell in row.cells
        for each in find_numbers(cell.text, mark)
    ]
    plain = [each for each in numbers if not each.number.percent]
    if len(plain) < 3:
        return None
    quantity, price = (min(plain, key=lambda each: _gap(each.span, heads[head])) for head in ("quantity", "price"))
    if quantity is price or max(_gap(quantity.span, heads["quantity"]), _gap(price.span, heads["price"])) > 40:
        return None
    full = quantity.number.value * price.number.value
    later = [each for each in numbers if each.span[0] > max(quantity.span[0], price.span[0])]
    discounts = [Decimal(0), *(abs(each.number.value) for each in later[:-1][:4] if abs(each.number.value) <= 100)]
    for discount in discounts:
        for amount in later:
            net = amount.number.value
            if amount.number.money and abs(full * (100 - discount) / 100 - net) <= Decimal("0.01"):
                unit = quantity.cell.folded[quantity.number.end :] or getattr(quantity.cell.beside, "folded", "")
                words = [cell for cell in row.cells if cell not in (quantity.cell, price.cell, amount.cell)]
                item = _under(words, heads.get("item"))
                return Line(
                    name=_under([cell for cell in words if cell.text != item], heads.get("name")),
                    seller_item_id=item,
                    quantity=quantity.number.value,
                    unit=_UNIT.get(unit.strip(" .")),
                    unit_price=price.number.value * (100 - discount) / 100 if discount else price.number.value,
                    net=net,
                )
    return None


def _under(cells: list[Cell], head: _Span | None) -> str | None:
    return next((cell.text[:500] for cell in cells if head and _gap((cell.left, cell.right), head) < 0), None)
