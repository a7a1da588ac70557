"""The cells of an Excel workbook, as text that a table can be read from."""

import io
import re
import warnings
import zipfile
from contextlib import closing
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from connectors.erp.errors import ErpError
from connectors.erp.tables import Fault, Number, Record, clean

MAX_UNPACKED = 200 * 2**20

# How an id that is stored as a number gets its zeros and its prefix, as in "PO-"0000.
_ID_FORMAT = re.compile(r'((?:"[^"]*"|\\.)*)(0+)')


class Sheet(NamedTuple):
    title: str
    hidden: bool
    records: list[Record]


def read_sheets(path: Path, data: bytes) -> list[Sheet]:
    """Read the sheets that are not empty. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook  # Imported late, as most folders have no workbook.

    try:
        if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED:
            raise ErpError(f"{path} is larger than {MAX_UNPACKED >> 20} MiB when unpacked. Leave out what is closed.")
        with (
            warnings.catch_warnings(action="ignore"),  # About styles and the like, which would be lost by saving.
            closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as values,
            closing(load_workbook(io.BytesIO(data), read_only=True)) as formulas,
        ):
            sheets = list(map(_sheet, values.worksheets, formulas.worksheets))
    except ErpError:
        raise
    except Exception:  # A damaged file can make the parser raise nearly anything.
        raise ErpError(
            f"{path} is damaged, has a password or is in another format. Save it as an Excel Workbook (.xlsx)."
        ) from None
    return [each for each in sheets if each.records]


def _sheet(values: Any, formulas: Any) -> Sheet:
    for each in (values, formulas):
        each.reset_dimensions()  # Some programs state too few rows, and the rest would not be read.
    rows = enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1)
    records = ((number, [_text(*pair) for pair in zip_longest(*row)]) for number, row in rows)
    return Sheet(values.title, values.sheet_state != "visible", [each for each in records if any(each[1])])


def _text(cell: Any, formula: Any) -> str:
    value = cell.value
    if value is None:
        unsaved = formula.data_type == "f" and cell.data_type == "n"
        return Fault("is a formula with no saved value. Open the workbook in Excel, and save it.") if unsaved else ""
    if isinstance(value, date | time | timedelta):
        return Fault(f"has been turned into the date or time {value}. Format the column as text, and type it again.")
    if isinstance(value, str | bool):
        return clean(str(value))
    text = f"{Decimal(f'{value:.15g}'):f}"  # The digits that Excel keeps, without the noise of binary fractions.
    exact = Decimal(text)
    if text.isdigit() and (shown := _ID_FORMAT.fullmatch(cell.number_format or "")):
        text = re.sub(r'["\\]', "", shown[1]) + text.zfill(len(shown[2]))
    number = Number(text)
    number.value = exact
    return number
