"""From a path to an invoice."""

import hashlib
import os
import stat
from pathlib import Path
from typing import Any

from steps.payables.formats import containers
from steps.payables.formats.errors import NotAnInvoiceError, UnreadableError
from steps.payables.formats.file_types import CONTAINERS, HEAD, file_type, refusal
from steps.payables.formats.page.dates import Order
from steps.payables.formats.page.extraction import extract_text
from steps.payables.formats.page.layout import Text
from steps.payables.formats.pdf import read_pdf
from steps.payables.formats.proposals import as_invoice, find_faults
from steps.payables.formats.xml import read_xml
from steps.payables.invoice import Invoice, InvoiceFile, PartialFile, Proposal
from steps.payables.validation import validate_invoice

MAX_BYTES = 20 * 2**20

_TOO_LARGE = f"It is larger than the limit of {MAX_BYTES >> 20} MiB. Save a smaller copy."


def read_file(path: Path) -> InvoiceFile | PartialFile:
    return read_data(read_bytes(path), os.fsencode(path.name).decode(errors="replace"))


def read_data(data: bytes, name: str, usual: Order | None = None) -> InvoiceFile | PartialFile:
    """Read an invoice. A picture gives a `PartialFile`, as does a PDF with no XML whose page leaves a value open.

    `usual` is how the seller has written its dates before.
    """
    values, doubts = _read(data, usual)
    source: dict[str, Any] = {"file": name, "document": hashlib.sha256(data).hexdigest()[:32]}
    if isinstance(values, Invoice):
        return InvoiceFile(**dict(values), **source, doubts=[*doubts, *validate_invoice(values)])
    invoice = as_invoice(values)
    doubts += find_faults(values, invoice)
    if invoice:
        return InvoiceFile(**dict(invoice), **source, doubts=doubts)
    return PartialFile(**dict(values), **source, doubts=doubts)


def _read(data: bytes, usual: Order | None) -> tuple[Invoice | Proposal, list[str]]:
    if (kind := file_type(data)) in CONTAINERS:
        raise UnreadableError("It is a zip, an e-mail or an Office document. Start a new batch with it, to open it.")
    _check_size(data)
    if kind == "pdf":
        return read_pdf(data, usual)
    if kind == "picture":
        return Proposal(), ["It is a scan or a picture, with no text to read. Key it in."]
    if (cause := refusal(data)) is None:
        return read_xml(data), []
    try:
        extract_text(data)  # PDF readers allow a kilobyte before the header, such as a web server's.
    except UnreadableError:
        raise NotAnInvoiceError(cause) from None
    return read_pdf(data, usual)


def read_text(data: bytes) -> Text:
    """What a PDF prints. Show its `whole` to a model, and check the answer with `check_proposal`."""
    _check_size(data)
    return extract_text(data)


def _check_size(data: bytes) -> None:
    if not data:
        raise UnreadableError("It is empty. Ask for a new copy.")
    if len(data) > MAX_BYTES:
        raise UnreadableError(_TOO_LARGE)


def check_file(path: Path) -> None:
    """Raises UnreadableError unless it can be opened and is within the limit for its type."""
    head, size = read_bytes(path, HEAD), path.stat().st_size
    if size > MAX_BYTES and file_type(head) not in CONTAINERS:
        raise UnreadableError(_TOO_LARGE)
    if size > containers.MAX_BYTES:
        raise UnreadableError(containers.TOO_LARGE)


def read_bytes(path: Path, most: int = MAX_BYTES + 1) -> bytes:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise UnreadableError("It is a folder, or a link to one. Run the agent on it to read its files.")
        if not stat.S_ISREG(mode):
            raise UnreadableError("It is not an ordinary file.")
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise UnreadableError(f"It cannot be opened: {error.strerror}.") from None
    except ValueError:
        raise UnreadableError("No file can have that name.") from None
