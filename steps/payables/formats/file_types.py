"""What a file is, by its content, and what to do with one that is of no use."""

import codecs
from email.parser import BytesHeaderParser
from typing import Literal

import filetype
import olefile

HEAD = 2**16
"""How many of a file's first bytes tell its type."""

FileType = Literal["pdf", "picture", "zip", "email", "outlook", "other"]
CONTAINERS = ("zip", "email", "outlook")

AS_PDF = "If it is an invoice, save or print it as a PDF."
OFFICE_DOCUMENT = f"It is an Office document, or one with a password. {AS_PDF}"

_PICTURES = {"apng", "avif", "bmp", "gif", "heic", "jpg", "png", "tif", "webp"}
_ARCHIVES = {"7z", "bz2", "cab", "gz", "rar", "tar", "xz", "zst"}
_BEFORE_MARKUP = codecs.BOM_UTF8 + codecs.BOM_UTF32 + b" \t\r\n"
_MAIL_HEADERS = {"from", "to", "subject", "date", "message-id", "mime-version", "received", "return-path"}


def file_type(data: bytes) -> FileType:
    """Detect a file's type. XML has no signature, so it is "other", as is a PDF with bytes before its header."""
    head = data[:HEAD]
    if head.startswith(olefile.MAGIC):  # Older Office documents match too, and are refused when opened.
        return "outlook"
    extension = filetype.guess_extension(head) if head else None
    if extension in ("pdf", "zip"):
        return "pdf" if extension == "pdf" else "zip"
    # Some signatures are as short as "BM", with which a letter may begin. No picture is all text.
    if extension in _PICTURES and b"\0" in head:
        return "picture"
    headers = BytesHeaderParser().parsebytes(head.removeprefix(codecs.BOM_UTF8).lstrip())
    # Outlook keeps a signed e-mail's parts as one attachment, without its other headers.
    is_mail = (
        len(_MAIL_HEADERS & {name.lower() for name in headers}) > 1 or headers.get_content_maintype() == "multipart"
    )
    return "email" if is_mail else "other"


def refusal(data: bytes) -> str | None:
    """Why a file of an unsupported type is refused. None for markup, which the XML reader explains better."""
    head = data[:HEAD]
    if head.lstrip(_BEFORE_MARKUP).startswith(b"<"):
        return None
    if (found := filetype.guess(head)) is None:
        what = "of a type that is not known" if b"\0" in head else "text"
        return f"It is {what}, and not XML, a PDF, a picture, a zip or an e-mail. {AS_PDF}"
    if found.extension in _ARCHIVES:
        return f"It is a .{found.extension} archive. Unpack it, or make it a zip."
    if filetype.is_document(head):
        return f"It is an Office document (.{found.extension}). {AS_PDF}"
    return f"It is a .{found.extension} file ({found.mime}). {AS_PDF}"
