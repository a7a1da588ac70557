"""Tools that read the invoices in a run's workspace."""

import os
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError

from connectors.history import is_planned_by_payables
from onceward import Context, InvalidInputError, NotFoundError, Read, ToolError, tool
from steps.payables import settings
from steps.payables.file_names import is_clutter
from steps.payables.invoice import InvoiceFile, PartialFile

MAX_FILES = 5_000
UNREADABLE = ".unreadable.json"
"""What a folder held that could not be uploaded: each name, with the cause."""

_MOST_KEPT = 128
_LARGEST_KEPT = 256 * 2**10
_CAUSES = TypeAdapter(dict[str, str])
_UPLOAD = "Upload the invoices with the run, or use the command line: onceward run payables FOLDER"


class Listing(TypedDict):
    files: list[str]
    folder: NotRequired[str | None]
    """Only in a listing that the first release made of the server's disk."""


@tool(effect=Read())
def list_invoices(ctx: Context, folder: str) -> Listing:
    """List what was uploaded, by name.

    Args:
        folder: The batch's title. It is never opened.
    """
    # A fault in Xero's settings would otherwise show only after the bills are marked as exported.
    settings.xero()
    if not (paths := [each.path for each in ctx.files.list()]):
        raise ToolError(f"The run has no files, and its input {folder!r:.200} is only a title. {_UPLOAD}")
    uploaded = {path for path in paths if path != UNREADABLE and not is_clutter(path)}
    files = sorted(uploaded | _left_behind(ctx).keys())
    if len(files) > MAX_FILES:
        raise ToolError(f"There are {len(files):,} files, and one run takes {MAX_FILES:,}. Split them.")
    return Listing(files=files)


def _left_behind(ctx: Context) -> dict[str, str]:
    try:
        return _CAUSES.validate_json(ctx.files.read_bytes(UNREADABLE))
    except (NotFoundError, ValidationError):
        return {}


@tool(effect=Read(), timeout="10m")
def read_invoice(ctx: Context, path: str) -> InvoiceFile | PartialFile:
    """Read one invoice or credit note: UBL, CII, a PDF with or without XML inside, or a picture.

    Args:
        path: The file, in the run's workspace; or for `onceward tools call`, on your disk.
    """
    from steps.payables.formats import UnreadableError, read_bytes, read_data, scans  # Late, for a quick start.

    try:
        if ctx.run_id:
            read, data = load(ctx, None, path)
        else:
            read = read_data(data := read_bytes(Path(path)), os.fsencode(Path(path).name).decode(errors="replace"))
        return scans.read_scan(read, data)[0] if isinstance(read, PartialFile) and scans.is_scan(data) else read
    except (UnreadableError, ToolError) as error:
        raise ToolError(f"{Path(path).name or path}: {error}") from None


def load(ctx: Context, folder: str | None, file: str) -> tuple[InvoiceFile | PartialFile, bytes]:
    """Read one file of a batch, and return its values and its bytes.

    `folder` lets a batch finish that the first release had listed on the server's disk. Today's listing names no
    folder, so one that comes from the batch's workflow was recorded then; from anyone else it is refused.
    """
    from steps.payables.formats import MAX_BYTES, UnreadableError, read_bytes, read_data

    try:
        if folder is None:
            with ctx.files.open(file) as stream:
                data = stream.read(MAX_BYTES + 1)
        elif is_planned_by_payables(ctx.run_id):
            data = read_bytes(Path(folder, file))
        else:
            raise ToolError(f"A run reads no folder on the server. {_UPLOAD}")
        name = os.fsencode(file).decode(errors="replace")
        return (_read_once if len(data) <= _LARGEST_KEPT else read_data)(data, name).model_copy(), data
    except (NotFoundError, InvalidInputError) as error:
        raise ToolError(_left_behind(ctx).get(file, str(error))) from None
    except UnreadableError as error:
        raise ToolError(str(error)) from None


@lru_cache(_MOST_KEPT)
def _read_once(data: bytes, name: str) -> InvoiceFile | PartialFile:
    """Cached, since a batch reads each file three times: in its survey, in its own run, and to detect an edit."""
    from steps.payables.formats import read_data

    return read_data(data, name)
