"""The files inside a zip or a saved e-mail, and inside those."""

import codecs
import email
import email.errors
import email.policy
import io
import re
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from typing import NamedTuple

import imagesize
import olefile

from steps.payables.file_names import free_path, is_clutter
from steps.payables.formats.errors import UnreadableError
from steps.payables.formats.file_types import AS_PDF, CONTAINERS, OFFICE_DOCUMENT, file_type

MAX_BYTES = 100 * 2**20
MAX_FILES = 2_000
MAX_UNPACKED = 250 * 2**20
MAX_DEPTH = 4

TOO_LARGE = f"It is larger than the limit of {MAX_BYTES >> 20} MiB. Unpack it, or save its attachments."

_BY_HAND = "Unpack it yourself, and put its invoices in the folder."
_SAVE_ATTACHMENTS = "Open it in your mail program, and save its attachments."
_IS_SEALED = f"Its e-mail is encrypted or sealed. {_SAVE_ATTACHMENTS}"
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1
_SIGNATURES = re.compile(r".*\.(?:p7s|sig|vcf|ics)|signature\.asc", re.IGNORECASE)
_SEALED = ("application/pkcs7-mime", "application/x-pkcs7-mime", "multipart/encrypted")
_FEWEST_PIXELS = 250_000
_TALLEST_BANNER = 500


class Member(NamedTuple):
    path: str
    """Its container's path, then "!/" and its own."""
    data: bytes


class Outcome(NamedTuple):
    """The result for a container, or for a file that could not be extracted from one."""

    path: str
    opened: bool
    note: str


class _Entry(NamedTuple):
    parts: list[str]
    data: bytes = b""
    fault: str | None = None


@dataclass
class _Unpacking:
    """The limits count for the outermost container and all inside it, so that nesting multiplies nothing."""

    taken: set[str]
    files_left: int = MAX_FILES
    bytes_left: int = MAX_UNPACKED

    def reserve(self, files: int, size: int) -> None:
        if files > self.files_left or size > self.bytes_left:
            raise UnreadableError(
                f"It holds {files:,} files of {size / 2**20:,.0f} MiB, and one zip or e-mail may hold {MAX_FILES:,} "
                f"files of {MAX_UNPACKED >> 20} MiB, with all that is nested in it. {_BY_HAND}"
            )
        self.files_left -= files
        self.bytes_left -= size

    def open(self, path: str, data: bytes, depth: int) -> Iterator[Member | Outcome]:
        kind = file_type(data)
        if depth > MAX_DEPTH:
            raise UnreadableError(f"It is a zip or an e-mail inside {MAX_DEPTH} others. {_BY_HAND}")
        if len(data) > MAX_BYTES:
            raise UnreadableError(TOO_LARGE)
        if kind == "zip":
            entries = _zip_entries(data, self)
        else:
            entries = iter(attachments := _mail_entries(data) if kind == "email" else _outlook_entries(data))
            self.reserve(len(attachments), sum(len(each.data) for each in attachments))
        kept, left_out = 0, []
        for entry in entries:
            inner = free_path(entry.parts, self.taken, below=f"{path}!/")
            if is_clutter(inner):
                continue
            if kind != "zip" and _is_decoration(inner, entry.data):
                left_out.append(inner.rpartition("/")[2])
                continue
            kept += 1
            yield from self.take(inner, entry, depth + 1)
        what = "A zip" if kind == "zip" else "An e-mail"
        remark = f" Left out as logos or signatures: {', '.join(left_out)[:2000]}." if left_out else ""
        if kept:
            yield Outcome(path, True, f"{what} with {kept} {'file' if kept == 1 else 'files'}.{remark}")
        elif kind == "zip":
            raise UnreadableError("It is a zip with no file in it. Ask for a new copy.")
        else:
            raise UnreadableError(
                f"It is an e-mail with no invoice attached. If its text is the invoice, print it as a PDF.{remark}"
            )

    def take(self, path: str, entry: _Entry, depth: int) -> Iterator[Member | Outcome]:
        if entry.fault:
            yield Outcome(path, False, entry.fault)
        elif file_type(entry.data) not in CONTAINERS:
            yield Member(path, entry.data)
        else:
            try:
                yield from self.open(path, entry.data, depth)
            except UnreadableError as error:
                yield Outcome(path, False, str(error))


def unpack(path: str, data: bytes, taken: set[str]) -> Iterator[Member | Outcome]:
    """Yield a container's files, each under a path that is not `taken`. The container's own outcome is last."""
    return _Unpacking(taken).take(path, _Entry([], data), 1)


@contextmanager
def _refusing(message: str) -> Iterator[None]:
    try:
        yield
    except UnreadableError:
        raise
    except Exception:  # A damaged file can make a parser raise nearly anything.
        raise UnreadableError(message) from None


def _zip_entries(data: bytes, unpacking: _Unpacking) -> Iterator[_Entry]:
    with _refusing("It is a damaged zip, or one part of a split one. Ask for a new copy."):
        archive = zipfile.ZipFile(io.BytesIO(data))
    if "[Content_Types].xml" in archive.namelist():
        raise UnreadableError(OFFICE_DOCUMENT)
    named = sorted(((_zip_name(each), each) for each in archive.infolist()), key=lambda pair: pair[0])
    files = [(name, each, _zip_fault(each)) for name, each in named if not name.endswith("/") and not is_clutter(name)]
    # No more is ever unpacked than an entry states.
    unpacking.reserve(len(files), sum(each.file_size for _, each, fault in files if not fault))
    return (_Entry(name.split("/"), fault=fault) if fault else _unzip(archive, name, x) for name, x, fault in files)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so. Windows writes its old code page, and some of its tools backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeEncodeError):  # Later Pythons have taken the name from a field that is in Unicode.
            raw = name.encode("cp437")
            name = raw.decode("cp850")
            with suppress(UnicodeDecodeError):
                name = raw.decode()
    return name.replace("\\", "/")


def _zip_fault(entry: zipfile.ZipInfo) -> str | None:
    if entry.flag_bits & _ENCRYPTED:
        return f"Its zip has a password. {_BY_HAND}"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "It is a link, and not the file itself. Ask for a zip with the file in it."
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # The others' output has no bound.
        return f"Its zip uses an unusual method of compression. {_BY_HAND}"
    if entry.file_size > MAX_BYTES:
        return f"It is {entry.file_size >> 20:,} MiB when unpacked, which is past the limit. Ask for a smaller copy."
    return None


def _unzip(archive: zipfile.ZipFile, name: str, entry: zipfile.ZipInfo) -> _Entry:
    with suppress(Exception), archive.open(entry) as file:
        return _Entry(name.split("/"), file.read(entry.file_size + 1))
    return _Entry(name.split("/"), fault="It is damaged inside its zip. Ask for a new copy.")


def _mail_entries(data: bytes) -> list[_Entry]:
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    if data.startswith(b"From ") and re.search(rb"\nFrom \S+ .*\d\d:\d\d", data):
        raise UnreadableError("It is a mailbox of several e-mails. Save each as a file of its own.")
    with _refusing(f"It is a damaged e-mail. {_SAVE_ATTACHMENTS}"):
        return list(_attachments(email.message_from_bytes(data, policy=email.policy.default)))


def _attachments(part: Message) -> Iterator[_Entry]:
    kind, name = part.get_content_type(), re.split(r"[/\\]", part.get_filename() or "")[-1]
    if encoding := part.get("Content-Transfer-Encoding"):  # The parser fails on a trailing space here.
        part.replace_header("Content-Transfer-Encoding", encoding.strip())
    if kind in _SEALED:
        yield _Entry([name], fault=_IS_SEALED)
    elif kind in ("application/ms-tnef", "application/vnd.ms-tnef"):
        yield _Entry([name], fault="It is Outlook's own wrapping of attachments. Open the e-mail there, and save them.")
    elif part.get_content_maintype() == "message":
        for inner in _inner(part):
            yield _Entry([name or "forwarded.eml"], _forwarded(part, inner))
    elif part.is_multipart():
        for inner in _inner(part):
            yield from _attachments(inner)
        if any(isinstance(each, email.errors.CloseBoundaryNotFoundDefect) for each in part.defects):
            yield _Entry(["the rest"], fault="Its e-mail is cut short, so attachments may be missing. Save it again.")
    elif part.get_content_maintype() == "multipart":
        raise UnreadableError(f"It is a damaged e-mail, whose parts cannot be told apart. {_SAVE_ATTACHMENTS}")
    elif name or part.get_content_disposition() == "attachment" or kind not in ("text/plain", "text/html"):
        ending = {"calendar": "ics", "pkcs7-signature": "p7s", "pgp-signature": "sig"}
        subtype, content = part.get_content_subtype(), part.get_payload(decode=True)
        yield _Entry(
            [name or f"attachment.{ending.get(subtype, subtype)}"], content if isinstance(content, bytes) else b""
        )


def _inner(part: Message) -> list[Message]:
    payload = part.get_payload()
    return [each for each in payload if isinstance(each, Message)] if isinstance(payload, list) else []


def _forwarded(part: Message, inner: Message) -> bytes:
    """A forwarded e-mail's bytes. Some programs encode one against the standard, and the parser leaves it so."""
    if (encoding := part.get("Content-Transfer-Encoding", "")).lower() == "base64":
        inner["Content-Transfer-Encoding"] = encoding
        if isinstance(decoded := inner.get_payload(decode=True), bytes):
            return decoded
    return inner.as_bytes(policy=email.policy.default.clone(refold_source="none"))


def _outlook_entries(data: bytes) -> list[_Entry]:
    """An attachment is a storage with a stream for each property. A forwarded e-mail's are further down the tree."""
    with _refusing(f"It is a damaged Outlook message or Office document. {AS_PDF}"):
        file = olefile.OleFileIO(io.BytesIO(data))
        if not file.exists("__properties_version1.0"):
            raise UnreadableError(OFFICE_DOCUMENT)
        storages = [each for each in file.listdir(streams=False, storages=True) if each[-1].startswith("__attach_")]
        # Streams can share their sectors, and so be far larger together than the file.
        if len(storages) > MAX_FILES or sum(map(file.get_size, file.listdir())) > len(data):
            raise UnreadableError(f"It is an Outlook message that holds too much. {_SAVE_ATTACHMENTS}")

        def stream(storage: list[str], tag: str) -> bytes:
            path = [*storage, f"__substg1.0_{tag}"]
            return file.openstream(path).read() if file.exists(path) else b""

        def name(storage: list[str]) -> str:
            for tag in ("3707", "3704", "3001"):  # The long name, the short one and the one on display.
                text = stream(storage, f"{tag}001F").decode("utf-16-le", "replace")
                if text := (text or stream(storage, f"{tag}001E").decode("cp1252", "replace")).strip("\0"):
                    return re.sub(r"[/\\]", "_", text)
            return "attachment"

        entries = []
        for storage in storages:
            parts = [name(storage[:end]) for end in range(1, len(storage) + 1, 2)]
            if content := stream(storage, "37010102"):
                sealed = parts[-1] == "smime.p7m" and file_type(content) != "email"
                entries.append(_Entry(parts, content, _IS_SEALED if sealed else None))
            elif not any(each[: len(storage)] == storage != each for each in storages):
                fault = f"It is attached as a link, an object, or an e-mail with no file. {_SAVE_ATTACHMENTS}"
                entries.append(_Entry(parts, fault=fault))
        return entries


def _is_decoration(path: str, data: bytes) -> bool:
    """Whether it is a logo or a signature. A picture is judged by size, since phones send photos inline too."""
    if (kind := file_type(data)) != "picture":
        return kind == "other" and bool(_SIGNATURES.fullmatch(path.rpartition("/")[2])) and data[:1] != b"<"
    width, height = map(int, imagesize.get(io.BytesIO(data)))
    return width > 0 and (width * height < _FEWEST_PIXELS or (height <= _TALLEST_BANNER and width >= 2.5 * height))
