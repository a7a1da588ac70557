"""Content-addressed storage, and the workspaces that are kept in it."""

import hashlib
import io
import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, Literal, Protocol

from onceward.base.errors import InvalidInputError, LedgerError
from onceward.base.serialization import MAX_BYTES, as_text, decode, encode, fingerprint
from onceward.definitions.files import File, Files, Tree
from onceward.ledger.database import Database
from onceward.state.facts import Content, Fact

INLINE_BYTES = 20_000
DIGEST = re.compile(r"[0-9a-f]{64}")

# Stand-ins for a ledger on a version from before marks. They mark the blobs that it may name, and those it has put.
_SUSPECTED, _UNKNOWN = _STAND_INS = ("suspected", "unknown")
MARKS = ".ledgers"
"""No tenant's name starts with a dot."""
_PIECE = 2**20
_HEAD, _TAIL = 4000, 1000


@dataclass(frozen=True)
class Blob:
    digest: str
    size: int
    written_at: float
    """The latest put, by the store's clock."""


class Marks(Protocol):
    """Empty entries beside the blobs, each of which says that a ledger holds one."""

    def ledgers(self) -> Sequence[str]: ...

    def add(self, ledger: str, tenant: str, digest: str) -> None:
        """Make a mark durably. One that is already there counts as made now."""

    def made_at(self, ledger: str, tenant: str, digest: str) -> float | None: ...

    def digests(self, ledger: str, tenant: str) -> set[str]: ...

    def remove(self, ledger: str, tenant: str, digest: str) -> None: ...


class Blobs(Protocol):
    """A blob is put before the fact that names it commits, so a collector must spare those written lately."""

    tick: float
    """The store's clock is coarse: a put may be dated up to this many seconds early."""
    place: str
    marks: Marks
    before_put: Callable[[str, str], None]
    """Called with the tenant and the digest."""

    def has(self, tenant: str, digest: str) -> bool: ...

    def put(self, tenant: str, data: bytes) -> str:
        """Store durably, and return the SHA-256. A blob that is already there counts as written now."""

    def get(self, tenant: str, digest: str) -> bytes:
        """Raises LedgerError if the blob is missing or does not match its digest."""

    def put_stream(self, tenant: str, source: IO[bytes], limit: int) -> tuple[str, int]:
        """The SHA-256 and the size. Raises InvalidInputError past `limit` bytes."""

    def open(self, tenant: str, digest: str) -> IO[bytes]:
        """As `get`, without holding it in memory."""

    def list(self, tenant: str) -> Iterator[Blob]:
        """The tenant's blobs, in no particular order. Blobs may be deleted meanwhile."""

    def delete(self, tenant: str, digest: str, written_before: float = math.inf) -> bool:
        """Whether it was deleted. The time is looked at anew, since a put may have followed the listing."""


class _FolderMarks:
    """Marks on disk. Each is a folder, since one call makes that atomically."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def ledgers(self) -> Sequence[str]:
        return self._names(self._root)

    def add(self, ledger: str, tenant: str, digest: str) -> None:
        with self._translated():
            _make_folder(path := self._path(ledger, tenant, digest))
            with suppress(PermissionError):
                os.utime(path)

    def made_at(self, ledger: str, tenant: str, digest: str) -> float | None:
        with self._translated(), suppress(FileNotFoundError, NotADirectoryError):
            return self._path(ledger, tenant, digest).stat().st_mtime
        return None

    def digests(self, ledger: str, tenant: str) -> set[str]:
        folder = self._root / ledger / tenant
        return {start + rest for start in self._names(folder) for rest in self._names(folder / start)}

    def remove(self, ledger: str, tenant: str, digest: str) -> None:
        with self._translated(), suppress(FileNotFoundError):
            self._path(ledger, tenant, digest).rmdir()

    def _names(self, folder: Path) -> list[str]:
        with self._translated(), suppress(FileNotFoundError):
            return [each.name for each in folder.iterdir() if each.is_dir()]
        return []

    def _path(self, ledger: str, tenant: str, digest: str) -> Path:
        return self._root / ledger / tenant / digest[:2] / digest[2:]

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LedgerError(f"{self._root} cannot be used: {error.strerror}. Check ONCEWARD_BLOBS.") from error


class FolderBlobs:
    tick = 0.02

    def __init__(self, root: Path) -> None:
        self.root = root
        self.place = str(root)
        self.marks: Marks = _FolderMarks(root / MARKS)
        self.before_put: Callable[[str, str], None] = lambda tenant, digest: None

    def has(self, tenant: str, digest: str) -> bool:
        return self._path(tenant, digest).exists()

    def put(self, tenant: str, data: bytes) -> str:
        return self.put_stream(tenant, io.BytesIO(data), len(data))[0]

    def get(self, tenant: str, digest: str) -> bytes:
        with self.open(tenant, digest) as file:
            return file.read()

    def put_stream(self, tenant: str, source: IO[bytes], limit: int) -> tuple[str, int]:
        try:
            _make_folder(self.root / tenant)
            with tempfile.TemporaryDirectory(dir=self.root / tenant, prefix=".") as scratch:
                with (copy := Path(scratch) / "blob").open("wb") as file:
                    digest, size = measure(source, limit, file)
                    self.before_put(tenant, digest)
                    path = self._path(tenant, digest)
                    with suppress(FileNotFoundError, PermissionError):
                        if path.stat().st_size == size:
                            os.utime(path)
                            return digest, size
                    file.flush()
                    os.fsync(file.fileno())
                _make_folder(path.parent)
                copy.replace(path)
                _sync_folder(path.parent)
        except OSError as error:
            raise LedgerError(f"A blob cannot be written under {self.root}: {error.strerror}.") from error
        return digest, size

    def open(self, tenant: str, digest: str) -> IO[bytes]:
        path = self._path(tenant, digest)
        try:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    raise LedgerError(f"The blob {path} does not match its digest. Restore it from a backup.")
            return path.open("rb")
        except OSError as error:
            raise LedgerError(f"The blob {path} cannot be read: {error.strerror}. Check ONCEWARD_BLOBS.") from error

    def list(self, tenant: str) -> Iterator[Blob]:
        for path in (self.root / tenant).glob("[0-9a-f][0-9a-f]/*"):
            with suppress(FileNotFoundError):
                if DIGEST.fullmatch(path.name):
                    status = path.stat()
                    yield Blob(path.name, status.st_size, status.st_mtime)

    def delete(self, tenant: str, digest: str, written_before: float = math.inf) -> bool:
        path = self._path(tenant, digest)
        try:
            if path.stat().st_mtime >= written_before:
                return False
            # A put that comes before the move shows in the time. One that comes after it finds nothing, and writes.
            aside = path.replace(path.with_suffix(".deleted"))
            if aside.stat().st_mtime >= written_before:
                aside.replace(path)
                return False
            aside.unlink()
        except FileNotFoundError:
            return False
        except OSError as error:
            raise LedgerError(f"The blob {path} cannot be deleted: {error.strerror}.") from error
        return True

    def _path(self, tenant: str, digest: str) -> Path:
        return self.root / tenant / digest[:2] / digest


def store(blobs: Blobs, tenant: str, value: Any) -> Content:
    """A JSON value as a fact can hold it."""
    data = encode(value)
    if len(data) <= INLINE_BYTES:
        return Content(value=value, size=len(data))
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"it is {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    return Content(blob=blobs.put(tenant, data), size=len(data), preview=preview_of(value))


def preview_of(value: Any) -> str:
    text = as_text(value)
    if (hidden := len(text) - _HEAD - _TAIL) > 0:
        text = f"{text[:_HEAD]}\n[… {hidden:,} of {len(text):,} characters left out …]\n{text[-_TAIL:]}"
    return text


def load(blobs: Blobs, tenant: str, content: Content) -> Any:
    """The whole value, as a copy that the caller may change."""
    return decode(blobs.get(tenant, content.blob) if content.blob else encode(content.value))


def measure(source: IO[bytes], limit: float, copy: IO[bytes] | None = None) -> tuple[str, int]:
    """The SHA-256 and size of a stream, read in pieces."""
    digest, size = hashlib.sha256(), 0
    while piece := source.read(_PIECE):
        if not isinstance(piece, bytes):
            raise InvalidInputError("A file must be opened in binary mode.")
        if (size := size + len(piece)) > limit:
            raise InvalidInputError(f"A file is larger than {limit:,} bytes.")
        digest.update(piece)
        if copy is not None:
            copy.write(piece)
    return digest.hexdigest(), size


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


_UNCOUNTED = "0" * 64
"""A mark by which a ledger says that it may name any blob of a tenant, and has yet to mark those that it does."""

Release = Literal["deleted", "in use", "shared"]


class Holdings:
    """Which ledgers hold a blob. Several may share a store, and none can read another's facts.

    A ledger marks a blob before it puts it, and a blob is deleted only by a ledger that has marked it, if no other
    has. The blobs themselves stay where every version looks for them.
    """

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs
        self._marks = blobs.marks
        self._name = ""
        blobs.before_put = self._hold

    @property
    def name(self) -> str:
        """This ledger's name in marks. A copy gets another, unless it has its own copy of the blobs beside it."""
        if not self._name:  # No cached_property: its lock would be held while the database opens, which writes.
            identity, file = self._database.identity, self._file
            place = file and (file.name if self.at_home else [str(file), file.stat().st_ino])
            self._name = fingerprint(identity, place)
        return self._name

    @property
    def at_home(self) -> bool:
        """Whether the blobs are in a folder beside the ledger's file, as they are by default."""
        folder = Path(self._blobs.place)
        return self._file is not None and folder.is_absolute() and folder.resolve().parent == self._file.parent

    def others(self) -> list[str]:
        return [each for each in self._marks.ledgers() if each != self.name]

    def is_counted(self, tenant: str) -> bool:
        return not self._has(self.name, tenant, _UNCOUNTED)

    def await_count(self, tenant: str) -> None:
        """Stop every other ledger from deleting the tenant's blobs until `count`."""
        self._marks.add(self.name, tenant, _UNCOUNTED)

    def count(self, tenant: str, stored: set[str], named: Collection[str]) -> set[str]:
        """Mark what this ledger names, and return all that it holds. `stored` was listed before this is called."""
        held = self._marks.digests(self.name, tenant)
        theirs = (self._marks.digests(each, tenant) for each in self.others() if each not in _STAND_INS)
        unmarked, found = stored.difference(held, *theirs), stored.intersection(named) - held
        # Blobs that nobody accounts for may be another ledger's, and then so may any other that was never marked.
        strays = unmarked - found
        for digest in unmarked & found if strays and not self.at_home else ():
            self._marks.add(_SUSPECTED, tenant, digest)
        for digest in found:
            self._marks.add(self.name, tenant, digest)
        if not strays:  # Looked at anew each time: two ledgers that are counted at once suspect each other.
            self._remove_all(_SUSPECTED, tenant)
        if _UNCOUNTED in held:
            if not strays:
                self._remove_all(_UNKNOWN, tenant)
            self._marks.remove(self.name, tenant, _UNCOUNTED)
        return held | found

    def take_over(self, tenant: str, stored: set[str]) -> None:
        """Mark every blob, and remove all others' marks. The operator has said that no other ledger uses the store."""
        for digest in stored - self._marks.digests(self.name, tenant):
            self._marks.add(self.name, tenant, digest)
        for other in self.others():
            self._remove_all(other, tenant)

    def release(self, tenant: str, digest: str, written_before: float, others: Sequence[str]) -> Release:
        """Give up a blob that this ledger no longer names, and delete it unless one of `others` may."""
        if any(self._has(each, tenant, digest if each in _STAND_INS else _UNCOUNTED) for each in others):
            return "shared"  # The mark stays, so that a later prune looks again.
        if self._any_has(others, tenant, digest):
            if (self._marks.made_at(self.name, tenant, digest) or 0) >= written_before:
                return "in use"
            self._marks.remove(self.name, tenant, digest)
            if self._any_has(others, tenant, digest):
                return "shared"
            self._marks.add(self.name, tenant, digest)  # The other gave it up just then, and left it to this one.
        if not self._blobs.delete(tenant, digest, written_before):
            return "in use"
        self._marks.remove(self.name, tenant, digest)
        return "deleted"

    @property
    def _file(self) -> Path | None:
        return Path(str(self._database.url.database)).resolve() if self._database.sqlite else None

    def _hold(self, tenant: str, digest: str) -> None:
        is_new_here = self._blobs.has(tenant, digest) and not self._has(self.name, tenant, digest)
        # An unmarked blob is an older ledger's, unless this ledger has yet to mark its own.
        if is_new_here and self.is_counted(tenant) and not self._any_has(self.others(), tenant, digest):
            self._marks.add(_UNKNOWN, tenant, digest)
        self._marks.add(self.name, tenant, digest)

    def _remove_all(self, ledger: str, tenant: str) -> None:
        for digest in self._marks.digests(ledger, tenant):
            self._marks.remove(ledger, tenant, digest)

    def _has(self, ledger: str, tenant: str, digest: str) -> bool:
        return self._marks.made_at(ledger, tenant, digest) is not None

    def _any_has(self, ledgers: Sequence[str], tenant: str, digest: str) -> bool:
        return any(self._has(each, tenant, digest) for each in ledgers)


@dataclass(frozen=True)
class _TenantStore:
    blobs: Blobs
    tenant: str

    def put(self, source: IO[bytes], limit: int) -> tuple[str, int]:
        return self.blobs.put_stream(self.tenant, source, limit)

    def open(self, digest: str) -> IO[bytes]:
        return self.blobs.open(self.tenant, digest)


def open_workspace(blobs: Blobs, tenant: str, manifest: str | None) -> Files:
    """The files of a manifest, which is a blob that lists their digests. Facts name it, so it commits with a result."""
    return Files(_TenantStore(blobs, tenant), partial(read_manifest, blobs, tenant, manifest))


def manifest_of(fact: Fact) -> str | None:
    saved = getattr(fact, "files", None)
    return saved.manifest if saved else getattr(fact, "workspace", None)


def read_manifest(blobs: Blobs, tenant: str, manifest: str | None) -> dict[str, File]:
    digest, *changes = (manifest or "").split("\n")
    files = dict(_listed_files(blobs.get(tenant, digest))) if digest else {}
    for path, *file in map(json.loads, changes):
        files.pop(path, None)
        files |= {path: File(path, *file)} if file else {}
    return files


@lru_cache(maxsize=8)
def _listed_files(manifest: bytes) -> Mapping[str, File]:
    """Parse a manifest. It is cached, since each child of a batch has the same long list."""
    return {each[0]: File(*each) for each in decode(manifest)}


def with_changes(manifest: str | None, changes: Mapping[str, File | None]) -> str:
    """A manifest that needs no new blob, for a write that has returned while the store is away."""
    lines = (json.dumps(astuple(file) if file else [path]) for path, file in changes.items())
    return "\n".join([manifest or "", *lines])


def save_changes(blobs: Blobs, tenant: str, manifest: str | None, changes: Mapping[str, File | None]) -> str:
    """The manifest with these changes made. Raises InvalidInputError if they do not fit it."""
    tree = Tree(read_manifest(blobs, tenant, manifest))
    # Deletions first: a file may have become a folder, and they make room.
    for path, file in sorted(changes.items(), key=lambda change: change[1] is not None):
        tree.set(path, file)
    rows = [[file.path, file.size, file.digest, file.executable] for _, file in sorted(tree.files.items())]
    return blobs.put(tenant, encode(rows))
