"""Which file or sheet of the ERP's folder is which table.

Whatever is not understood is an error: it may be the receipts, without which goods would be paid for unseen.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from connectors.erp.errors import ErpError
from connectors.erp.normalization import loose
from connectors.erp.tables import Column, Row, check_header, missing_columns, read_csv, read_rows
from connectors.erp.workbooks import Sheet, read_sheets

MAX_BYTES = 50 * 2**20

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
# What its owner has set aside, and what editors, office suites and file managers leave beside the real files.
_PASSED_OVER = re.compile(r"[._~].*|.*~|tenants|readme(\.\w+)?|thumbs\.db|desktop\.ini|icon\r", re.IGNORECASE)
_SET_ASIDE = "If it is none of them, begin its name with _ to have it passed over."


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    aliases: Sequence[str] = ()
    required: bool = False


def read_files(folder: Path, tables: Sequence[Table]) -> dict[Path, bytes]:
    files = {}
    try:
        for path in sorted(each for each in folder.iterdir() if not _PASSED_OVER.fullmatch(each.name)):
            suffix = path.suffix.lower()
            if suffix in _OTHER_WORKBOOKS:
                raise ErpError(f"{path} is in a format that is not read. Save it as .xlsx, and remove this one.")
            if not path.is_file() or not (suffix in _WORKBOOKS or (suffix == ".csv" and _named(path.stem, tables))):
                raise ErpError(f"{path} is not understood. The files are {_names(tables)}, .csv or .xlsx. {_SET_ASIDE}")
            if path.stat().st_size > MAX_BYTES:
                raise ErpError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Leave out what is closed.")
            files[path] = path.read_bytes()
    except OSError as error:
        raise ErpError(f"The ERP's data cannot be read from {error.filename}: {error.strerror}.") from None
    return files


def read_tables(folder: Path, files: Mapping[Path, bytes], tables: Sequence[Table]) -> dict[str, list[Row]]:
    """The rows of each table, by the table's name."""
    rows: dict[str, list[Row]] = {each.name: [] for each in tables}
    places: dict[str, str] = {}
    for path, data in files.items():
        for table, place, found in _tables_in(path, data, tables):
            if (first := places.setdefault(table.name, place)) != place:
                raise ErpError(f"{first} and {place} both hold the {table.name}. Keep one, with all the rows.")
            rows[table.name] = found
    for name in (each.name for each in tables if each.required and each.name not in places):
        raise ErpError(f"The ERP's folder {folder} has no {name}.csv or {name}.xlsx. Add one.")
    return rows


def _tables_in(path: Path, data: bytes, tables: Sequence[Table]) -> Iterator[tuple[Table, str, list[Row]]]:
    """A sheet is the table of its own name, or else that of the workbook's name if it has the header."""
    own = _named(path.stem, tables)
    if own and path.suffix.lower() == ".csv":
        yield own, str(path), read_csv(path, data, own.columns)
        return
    sheets = [each for each in read_sheets(path, data) if not each.title.startswith("_")]
    chosen = [(each, _table_of(each, own, tables)) for each in sheets]
    if own and own not in (table for _, table in chosen):
        check_header(str(path), next((each.records for each, table in chosen if not table), []), own.columns)
    if not any(table for _, table in chosen):
        raise ErpError(f"{path} is not understood. Name it, or its sheets, {_names(tables)}. {_SET_ASIDE}")
    for sheet, table in chosen:
        place = f"{path}, sheet {sheet.title!r}"
        if table:
            check_header(place, sheet.records, table.columns)
            yield table, place, read_rows(f"{place}, row", sheet.records, table.columns)
        elif _may_matter(sheet, tables):
            raise ErpError(f"{place} is not understood. The sheets are {_names(tables)}. {_SET_ASIDE}")


def _table_of(sheet: Sheet, own: Table | None, tables: Sequence[Table]) -> Table | None:
    return _named(sheet.title, tables) or (own if own and not missing_columns(sheet.records, own.columns) else None)


def _may_matter(sheet: Sheet, tables: Sequence[Table]) -> bool:
    """Whether an unknown sheet may hold a table, in any language. A cover, notes or a hidden list does not."""
    if any(not missing_columns(sheet.records, each.columns) for each in tables):
        return True
    return not sheet.hidden and sum(sum(map(bool, cells)) > 1 for _, cells in sheet.records) > 1


def _named(name: str, tables: Sequence[Table]) -> Table | None:
    return next((each for each in tables if loose(name) in map(loose, (each.name, *each.aliases))), None)


def _names(tables: Sequence[Table]) -> str:
    return f"{', '.join(each.name for each in tables[:-1])} and {tables[-1].name}"
