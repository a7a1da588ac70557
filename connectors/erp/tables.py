"""Tables in a CSV file or on a sheet: with titles, blank rows, totals, and amounts such as 1.234,50 €."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

import charset_normalizer

from connectors.erp.errors import ErpError
from connectors.erp.normalization import loose

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_TOTALS = {"total", "totals", "grandtotal", "subtotal", "sum"}

# Several currencies share each of "$" and "¥", so a sign is taken to agree with any of them.
_SIGNS = {"€": "EUR", "£": "GBP", "₹": "INR", "¥": "JPY CNY", "$": "USD CAD AUD NZD SGD HKD MXN BRL ARS CLP COP TWD"}
_GROUPING = " '\u2019"
_MAX_DIGITS = 20
_SPREADSHEET_DIGITS = 15
_ERROR_VALUE = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")

Record = tuple[int, list[str]]
"""The number of a line or row, and its cells."""


class Number(str):
    """A workbook's cell that holds a number, so that nothing about its value is ambiguous."""

    value: Decimal


class Fault(str):
    """A workbook's cell that gives no value. The text says why, and what to do."""


@dataclass(frozen=True)
class Column:
    name: str
    aliases: Sequence[str] = ()
    required: bool = True

    def places(self, header: Sequence[str]) -> list[int]:
        """Where the header has this column, under the first of its names that occurs."""
        titles = list(map(loose, header))
        for name in map(loose, (self.name, *self.aliases)):
            if found := [place for place, title in enumerate(titles) if title == name]:
                return found
        return []


@dataclass(frozen=True)
class Row:
    source: str
    """The words before its number, such as "orders.csv, line"."""
    line: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def intact(self, column: str) -> str:
        """An identifier, which a spreadsheet may have taken for a number."""
        cell = self[column]
        too_long = isinstance(cell, Number) and cell.value >= 10**_SPREADSHEET_DIGITS
        if too_long or re.fullmatch(r"\d(?:[.,]\d+)?E\+\d+", cell, re.IGNORECASE):
            raise self.error(f"a spreadsheet has rounded the {column} to {cell}. Format the column as text.")
        return cell

    def says_total(self, column: str) -> bool:
        return loose(self[column]) in _TOTALS

    def error(self, problem: str) -> ErpError:
        return ErpError(f"{self.source} {self.line}: {problem}")


def read_csv(path: Path, data: bytes, columns: Sequence[Column]) -> list[Row]:
    """The rows below the header. Each has a value in every required column."""
    # With a sample of one byte, the first encoding that fits the whole file wins. Scoring the text would sometimes
    # prefer Windows-1252 for a short file in UTF-8.
    decoded = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=100, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise ErpError(f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with its mark: save it as CSV (UTF-8).")
    source, beginnings = f"{path}, line", {}
    for delimiter in _DELIMITERS:
        beginnings[delimiter] = first = list[Record]()
        with suppress(ErpError):  # Quotes make no sense under the wrong delimiter.
            first.extend(islice(_records(source, text, delimiter), _HEADER_WITHIN))
    delimiter = min(beginnings, key=lambda each: len(missing_columns(beginnings[each], columns)))
    check_header(str(path), beginnings[delimiter], columns)
    remedy = f"Put quotes round a value that contains {delimiter!r}."
    return read_rows(source, _records(source, text, delimiter), columns, if_too_wide=remedy)


def missing_columns(records: Iterable[Record], columns: Sequence[Column]) -> list[str]:
    """The required columns that are missing from the record which is most like a header."""
    required = [column for column in columns if column.required]
    fewest = [column.name for column in required]
    for _, cells in islice(records, _HEADER_WITHIN):
        if not (fewest := min(fewest, [x.name for x in required if not x.places(cells)], key=len)):
            break
    return fewest


def check_header(name: str, records: Iterable[Record], columns: Sequence[Column]) -> None:
    if missing := missing_columns(records, columns):
        raise ErpError(
            f"{name} has no header with {' and '.join(map(repr, missing))}. "
            f"Begin it with the line: {','.join(column.name for column in columns)}"
        )


def read_rows(
    source: str, records: Iterable[Record], columns: Sequence[Column], if_too_wide: str | None = None
) -> list[Row]:
    """Read the rows of records that passed `check_header`. On a sheet, a note beside the table is harmless."""
    records = iter(records)
    header_line, header = next(each for each in records if not missing_columns([each], columns))
    places = _places(Row(source, header_line, {}), header, columns)
    width = max(place for place, title in enumerate(header) if title) + 1
    rows = []
    for line, cells in records:
        if not any(cells) or cells == header:
            continue
        row = Row(source, line, {name: cells[place] for name, place in places.items() if place < len(cells)})
        if if_too_wide and any(cells[width:]):
            raise row.error(f"it has more cells than the header's {width}. {if_too_wide}")
        first = next(filter(None, cells))
        if fault := next(_faults(row), None):
            if loose(first) not in _TOTALS:
                raise row.error(fault)
        elif missing := [column.name for column in columns if column.required and not row[column.name]]:
            if not first.startswith("#") and loose(first) not in _TOTALS:
                raise row.error(f"{' and '.join(missing)} must not be empty. Fill in the row or remove it.")
        else:
            rows.append(row)
    return rows


def _faults(row: Row) -> Iterator[str]:
    for name, cell in row.cells.items():
        if isinstance(cell, Fault):
            yield f"the {name} {cell}"
        elif _ERROR_VALUE.fullmatch(cell):
            yield f"the {name} is the error {cell}. Mend its formula."


def _places(row: Row, header: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    places = {}
    for column in columns:
        found = column.places(header)
        if len(found) > 1:
            raise row.error(f"the column {header[found[0]]!r} occurs {len(found)} times. Keep one.")
        if found:
            places[column.name] = found[0]
    return places


def _records(source: str, text: str, delimiter: str) -> Iterator[Record]:
    """Each record with the line on which it begins."""
    # The empty line at the end comes back as an empty record, unless a quote that was never closed swallows it.
    lines = [*io.StringIO(text, newline=None), "\n"]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines):
                raise csv.Error("a quote is never closed")
            yield line, [clean(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise Row(source, line, {}).error(f"{error}. Check the quotes from there on.") from None


def clean(cell: str) -> str:
    cell = " ".join(cell.split())
    # ="007" and '007 are how spreadsheets are told to keep leading zeros.
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell[1:] if cell.startswith("'") and cell[1:2].isdigit() and not cell.endswith("'") else cell


def read_amounts(
    rows: Sequence[Row], column: str, sign_of: Callable[[Row], str], *, signed: bool = False
) -> list[Decimal]:
    """One amount for each row, which may carry the currency or unit that `sign_of` gives.

    "1,234" is read only if the rest of the column shows what its comma means.
    """
    readings = [_readings(row, column, sign_of(row).upper(), signed) for row in rows]
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    amounts = []
    for row, each in zip(rows, readings, strict=True):
        values = set(each.values())
        if len(values) > 1 and len(marks) != 1:
            small, large = sorted(values)
            raise row.error(
                f"the {column} {row[column]!r} could be {large} or {small.normalize():f}. "
                f"Write it with two or four decimals, as {large}.00 or {small:.4f}."
            )
        amounts.append(values.pop() if len(values) == 1 else each[next(iter(marks))])
    return amounts


def _readings(row: Row, column: str, currency: str, signed: bool) -> dict[str, Decimal]:
    """The value under each decimal mark with which the cell makes sense."""
    if isinstance(cell := row[column], Number) and (signed or cell.value >= 0):
        return dict.fromkeys(".,", cell.value)
    text = cell.upper()
    for sign in (currency, *(sign for sign, codes in _SIGNS.items() if currency in codes.split())):
        text = text.removeprefix(sign).removesuffix(sign).strip()
    factor = 1
    if signed and (negative := re.fullmatch(r"[-\u2212](.+)|\((.+)\)|(.+)-", text)):
        text, factor = next(filter(None, negative.groups())), -1
    text = text.removeprefix("+")
    readings = {mark: factor * value for mark in ".," if (value := _read(text, mark)) is not None}
    if not readings:
        what = ("an amount" if signed else "a positive amount") + (f" in {currency}" if currency else "")
        raise row.error(f"the {column} {row[column]!r} is not {what}. Write it as 1234.50.")
    return readings


def _read(text: str, mark: str) -> Decimal | None:
    separator = f"[{_GROUPING}{'.' if mark == ',' else ','}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}}"  # Pairs too, as in India's 1,23,456.
    match = re.fullmatch(rf"(\d*|{grouped})(?:[{mark}](\d+))?", text, re.ASCII)
    if not match or not 0 < sum(each.isdigit() for each in text) <= _MAX_DIGITS:
        return None
    whole = re.sub(separator, "", match[1])
    return Decimal(f"{whole}.{match[2]}" if match[2] else whole)
