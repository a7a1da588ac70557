"""A run's workspace: its way into and out of a sandbox, the report of a call, and the file tools."""

import hashlib
import io
import json
import math
import os
import re
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Annotated, Any

from charset_normalizer import from_bytes
from pydantic import Field

from onceward.base.errors import InvalidInputError, NotFoundError
from onceward.base.media_types import visible_type
from onceward.base.units import spoken, spoken_size
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.files import MAX_FILES, File, Files, Tree, check_path, parents
from onceward.sandbox.backend import (
    MAX_ENTRIES,
    LimitError,
    Output,
    SandboxJob,
    SandboxLimits,
    SandboxLostError,
    SandboxOutcome,
    Stop,
    WorkspaceEntry,
)

_BLOCK = tarfile.BLOCKSIZE
_CHUNK = 2**18
_LONGEST_HEADER = 2**14
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE)
_KINDS = {tarfile.DIRTYPE: "folder", tarfile.SYMTYPE: "link", tarfile.LNKTYPE: "link"}
_DAMAGED = "The archive of its files is damaged or cut short."

_WRITERS = 16  # Storing a small file is all waiting, for a disk or for S3.

_OUTPUT_BUDGET = 14_000
_LIST_BUDGET = 1_400

_PAGE = 16_000
_LARGEST_TEXT = 64 * 2**20
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # By preference: UTF-16 needs its mark, and most bytes pass for cp1252.
Offset = Annotated[int, Field(ge=0)]


def pack(files: Files) -> Iterator[bytes]:
    """The workspace as one tar stream, for `tar -xf - -C /workspace`."""
    now = int(time.time()) - 60  # tar warns of times that a slower clock puts in the future.
    for file in files.list():
        header = tarfile.TarInfo(f"./{file.path}")
        header.size, header.mode, header.mtime = file.size, 0o755 if file.executable else 0o644, now
        yield header.tobuf(tarfile.GNU_FORMAT, "utf-8")
        with files.open(file.path) as content:
            yield from iter(partial(content.read, _CHUNK), b"")
        if padding := -file.size % _BLOCK:
            yield bytes(padding)
    yield bytes(2 * _BLOCK)


def unpack(chunks: Iterable[bytes], limits: SandboxLimits) -> Iterator[WorkspaceEntry]:
    """The entries of `tar -cf - -C /workspace .`. Lazy; an entry can be opened for as long as it is held.

    The archive was made next to untrusted code, so it is never extracted.
    """
    spool = _Spool()
    for chunk in chunks:
        spool.file.write(chunk)
        if spool.file.tell() > limits.workspace + MAX_ENTRIES * 4 * _BLOCK:
            raise LimitError("workspace")
    spool.file.seek(0)
    seen: dict[str, WorkspaceEntry] = {}
    for header in _headers(spool.file):
        if header.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
            opener = partial(spool.section, spool.file.tell(), header.size)
            entry = seen[header.name] = WorkspaceEntry(header.name, header.size, bool(header.mode & 0o100), opener)
        elif header.islnk() and header.linkname in seen:
            entry = replace(seen[header.linkname], name=header.name)
        else:
            entry = WorkspaceEntry(header.name, kind=_KINDS.get(header.type, "special file"))
        yield entry


def _headers(file: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """Yield tar headers. `tarfile.open` would load a header of any size, and accept a truncated archive."""
    extra: dict[bytes, bytes] = {}
    while (block := file.read(_BLOCK)) != bytes(_BLOCK):
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.TarError:
            raise SandboxLostError(_DAMAGED) from None
        if not 0 <= header.size <= (_LONGEST_HEADER if header.type in _EXTENSIONS else 2**40):
            raise SandboxLostError(_DAMAGED)
        following = file.tell() + header.size + -header.size % _BLOCK
        if header.type == tarfile.GNUTYPE_LONGNAME:
            extra[b"path"] = file.read(header.size).rstrip(b"\0")
        elif header.type == tarfile.GNUTYPE_LONGLINK:
            extra[b"linkpath"] = file.read(header.size).rstrip(b"\0")
        elif header.type == tarfile.XHDTYPE:
            extra |= _records(file.read(header.size))
        elif header.type != tarfile.XGLTYPE:
            header.name = extra.get(b"path", b"").decode("utf-8", "surrogateescape") or header.name
            header.linkname = extra.get(b"linkpath", b"").decode("utf-8", "surrogateescape") or header.linkname
            if b"sparse" in extra:
                header.type = tarfile.GNUTYPE_SPARSE
            extra = {}
            yield header
        file.seek(following)


def _records(data: bytes) -> dict[bytes, bytes]:
    found = {}
    while data:
        match = re.match(rb"(\d{1,5}) ([^=]+)=", data)
        if not match or int(match[1]) <= match.end():
            raise SandboxLostError(_DAMAGED)
        key = b"sparse" if match[2].startswith(b"GNU.sparse") else match[2]
        if key in (b"path", b"linkpath", b"sparse"):
            found[key] = data[match.end() : int(match[1]) - 1]
        data = data[int(match[1]) :]
    return found


class _Spool:
    """An anonymous temporary file that lasts until the last entry is dropped."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def section(self, start: int, size: int) -> IO[bytes]:
        return io.BufferedReader(_Section(self, start, size))

    def __del__(self) -> None:
        self.file.close()


class _Section(io.RawIOBase):
    def __init__(self, spool: _Spool, start: int, size: int) -> None:
        self._spool, self._at, self._end = spool, start, start + size

    def readinto(self, buffer: Any) -> int:
        # Several are read at once, so none may move the file's position.
        data = os.pread(self._spool.file.fileno(), min(len(buffer), self._end - self._at), self._at)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def readable(self) -> bool:
        return True


@dataclass
class Changes:
    changed: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The entries that were not saved, each with the reason."""


def save(entries: Iterable[WorkspaceEntry], job: SandboxJob) -> Changes:
    """Saves what the code left. All is checked before any is stored, so a LimitError leaves `job.files` as it was."""
    changes = Changes()
    before = {file.path: file for file in job.files.list()}
    found, spared = _classify(entries, changes.skipped)
    # A file or a folder that became a link, say, keeps its last good content.
    kept = {path: file for path, file in before.items() if path not in found and spared & {path, *parents(path)}}
    _check_fit([*kept.values(), *(File(path, entry.size, "") for path, entry in found.items())], job.limits)
    changes.changed = sorted(path for path, entry in found.items() if not _same(entry, before.get(path)))
    changes.deleted = sorted(before.keys() - found.keys() - kept.keys())
    # Delete first, so that no intermediate state exceeds a limit.
    for path in [*changes.deleted, *(before.keys() & changes.changed)]:
        job.files.delete(path)
    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(lambda path: _store(path, found[path], job), changes.changed))
    return changes


def _store(path: str, entry: WorkspaceEntry, job: SandboxJob) -> None:
    if job.interrupted.is_set():
        raise SandboxLostError("The call was cancelled while they were being saved.")
    assert entry.open
    with entry.open() as content:
        job.files.write(path, content, executable=entry.executable)


def _classify(entries: Iterable[WorkspaceEntry], skipped: list[str]) -> tuple[dict[str, WorkspaceEntry], set[str]]:
    found: dict[str, WorkspaceEntry] = {}
    spared: set[str] = set()
    for count, entry in enumerate(entries):
        if count > MAX_ENTRIES or len(found) > MAX_FILES:
            raise LimitError("files")
        if entry.kind == "folder":
            continue
        shown = ascii(entry.name.removeprefix("./")[:60])
        try:
            path = check_path(entry.name)
        except InvalidInputError:
            skipped.append(f"{shown} (its name is too long, leads outside or has odd characters)")
            continue
        if entry.open is None:
            skipped.append(f"{shown} (a {entry.kind})")
            spared.add(path)
        else:
            found[path] = entry
    return found, spared


def _check_fit(after: list[File], limits: SandboxLimits) -> None:
    if len(after) > MAX_FILES:
        raise LimitError("files")
    if sum(file.size for file in after) > limits.workspace:
        raise LimitError("workspace")
    tree = Tree({})
    try:
        for file in after:
            tree.set(file.path, file)
    except InvalidInputError as error:
        raise SandboxLostError(f"Its files came back damaged: {error}") from None


def _same(entry: WorkspaceEntry, old: File | None) -> bool:
    if old is None or entry.open is None or (old.size, old.executable) != (entry.size, entry.executable):
        return False
    digest = hashlib.sha256()
    with entry.open() as content:
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest() == old.digest


def report(outcome: SandboxOutcome, stopped: Stop | None, changes: Changes, limits: SandboxLimits) -> dict[str, Any]:
    """The result that the model gets, cut so that it is always shown whole."""
    stderr = _render_output(outcome.stderr, max(_OUTPUT_BUDGET // 2, _OUTPUT_BUDGET - 6 * outcome.stdout.size))
    result = {
        "stdout": _render_output(outcome.stdout, _OUTPUT_BUDGET - _escaped_size(stderr)),
        "stderr": stderr,
        "exit_code": None if stopped else outcome.exit_code,
        "changed": _shorten_list(changes.changed),
        "deleted": _shorten_list(changes.deleted),
    }
    if stopped:
        note = f"{_stop_message(stopped, limits)} None of this call's changes to files were kept."
        return result | {"stopped": stopped, "note": note}
    notes = [f"Not saved: {', '.join(_shorten_list(changes.skipped))}."] if changes.skipped else []
    if outcome.exit_code and "MemoryError" in stderr[-500:]:
        notes.append(f"The memory limit is {spoken_size(limits.memory)}.")
    return result | {"note": " ".join(notes)} if notes else result


def _truncate(text: str, room: int) -> str:
    """The start of the text, of at most `room` bytes however it is escaped."""
    text = text[:room]
    while (weight := _escaped_size(text)) > room:
        text = text[: len(text) * room // weight]
    return text


def _stop_message(stopped: Stop, limits: SandboxLimits) -> str:
    return {
        "time": f"Stopped at the time limit of {spoken(limits.seconds)}.",
        "memory": f"Stopped at the memory limit of {spoken_size(limits.memory)}, which includes /tmp.",
        "cpu": f"Stopped at the limit of {spoken(limits.cpus * limits.seconds)} of CPU time.",
        "processes": f"Stopped at the limit of {limits.processes} processes and threads.",
        "output": f"Stopped for printing more than {spoken_size(limits.output)}. Write long output to a file.",
        "workspace": f"The workspace went past its limit of {spoken_size(limits.workspace)}.",
        "files": f"It made too many files or folders: a workspace holds {MAX_FILES:,} files.",
        "interrupted": "Stopped, because the call was cancelled.",
    }[stopped]


def _render_output(output: Output, room: int) -> str:
    held = (output.head + output.tail).decode("utf-8", "replace")
    whole = output.size == len(output.head) + len(output.tail)
    if whole and _escaped_size(held) <= room:
        return held
    tail = held if whole else output.tail.decode("utf-8", "replace")
    half = room // 2 - 40
    return f"{_truncate(held, half)}\n[cut here; {output.size:,} bytes in all]\n{_truncate(tail[::-1], half)[::-1]}"


def _shorten_list(names: list[str]) -> list[str]:
    room = _LIST_BUDGET
    for index, name in enumerate(names):
        if (room := room - _escaped_size(name) - 4) < 0:
            return [*names[:index], f"… and {len(names) - index:,} more"]
    return names


def _escaped_size(text: str) -> int:
    return len(json.dumps(text)) - 2


class FileTools:
    """The tools that work on the files without starting a sandbox."""

    def __init__(self, limits: SandboxLimits) -> None:
        self._limits = limits

    def read_file(self, ctx: Context, path: str, offset: Offset = 0) -> dict[str, Any]:
        """Read a page of a text file in the workspace, or look at a picture or a PDF.

        Args:
            offset: The character to start from, as `next_offset` gave it. In a PDF, how many pages to pass over.
        """
        try:
            file = ctx.files.stat(path)
        except (InvalidInputError, NotFoundError) as error:
            raise ToolError(str(error)) from None
        if visible_type(file.path, lambda: ctx.files.open(path)):
            ctx.files.show(path, page=offset + 1)
            return {"path": file.path, "size": file.size}
        if file.size > _LARGEST_TEXT:
            raise ToolError(f"{file.path!r} is larger than {spoken_size(_LARGEST_TEXT)}. Read it with run_python.")
        with ctx.files.open(path) as content:
            # With no threshold, since a table of amounts and symbols looks like noise to the library.
            readings = from_bytes(
                content.read(), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
            )
        reading = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
        if reading is None or (reading.encoding != "utf_8" and re.search("[\0-\b]", str(reading))):
            raise ToolError(f"{file.path!r} is not text. Read it with run_python.")
        text = str(reading)
        page = _truncate(text[offset : offset + _PAGE], _PAGE)
        end = offset + len(page)
        result = {"text": page, "size": file.size, "next_offset": end if end < len(text) else None}
        return result if reading.encoding == "utf_8" else result | {"encoding": reading.encoding.replace("_", "-")}

    def write_file(self, ctx: Context, path: str, text: str) -> dict[str, Any]:
        """Create or replace a text file in the workspace."""
        try:
            executable = ctx.files.exists(path) and ctx.files.stat(path).executable
            file = ctx.files.write(path, text, executable=executable)
        except InvalidInputError as error:
            raise ToolError(str(error)) from None
        if sum(each.size for each in ctx.files.list()) > self._limits.workspace:
            raise ToolError(f"Not written: the workspace holds at most {spoken_size(self._limits.workspace)}.")
        return {"path": file.path, "size": file.size}

    def list_files(self, ctx: Context, folder: str = "", offset: Offset = 0) -> dict[str, Any]:
        """List the files in the workspace, or below one folder, with their sizes in bytes.

        Args:
            offset: How many to pass over, as `next_offset` gave it.
        """
        try:
            files = ctx.files.list(folder)
        except InvalidInputError as error:
            raise ToolError(str(error)) from None
        sizes, room = {}, _PAGE
        for file in files[offset:]:
            if (room := room - 3 * len(file.path.encode()) - 20) < 0:
                break
            sizes[file.path] = file.size
        end = offset + len(sizes)
        return {"files": sizes, "next_offset": end if end < len(files) else None}
