"""A run's workspace as one call sees it. Nothing is kept unless the call's result commits."""

import io
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

from onceward.base.errors import InvalidInputError, NotFoundError

MAX_FILES = 10_000
MAX_WORKSPACE_BYTES = 2**30
MAX_PATH_BYTES = 1024
MAX_ATTACHED = 100
"""The most files that may come with one message or result."""
MOUNT = "/workspace"
"""Where a sandbox shows the workspace. A path may begin with it."""


@dataclass(frozen=True)
class File:
    path: str
    size: int
    digest: str
    """SHA-256."""
    executable: bool = False


Uploads = Mapping[str, str | bytes | Path | IO[bytes] | File]
"""Paths in the workspace to their content. Text is the content itself; a `Path` is read; a `File` is already stored."""


class FileStore(Protocol):
    def put(self, source: IO[bytes], limit: int) -> tuple[str, int]:
        """Store the content, and return its digest and size. Raises InvalidInputError past `limit` bytes."""

    def open(self, digest: str) -> IO[bytes]: ...


def check_path(path: object) -> str:
    """Validate and normalize a path inside the workspace."""
    if not isinstance(path, str):
        raise InvalidInputError(f"A file's path is text, not {type(path).__name__}.")
    relative = path.removeprefix(f"{MOUNT}/")
    parts = [part for part in relative.split("/") if part not in ("", ".")]
    if relative.startswith("/") or ".." in parts or "\\" in relative or not parts:
        raise InvalidInputError(f"{path!r:.200} is not a path inside the workspace. Use one like 'out/report.csv'.")
    if any(char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff" for char in relative):
        raise InvalidInputError(f"The name {path!r:.200} has a control character, or bytes that are not UTF-8.")
    if len(relative.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > 255 for part in parts):
        raise InvalidInputError(f"The path {path!r:.80}… is too long: 255 bytes for a name, {MAX_PATH_BYTES:,} in all.")
    return "/".join(parts)


class Files:
    """`ctx.files`. Paths are relative, with forward slashes; folders exist only through the files in them."""

    def __init__(self, store: FileStore, load: Callable[[], Mapping[str, File]]) -> None:
        self._store = store
        self._load = load
        self._lock = threading.RLock()
        self._changes: dict[str, File | None] = {}
        self._shown: dict[tuple[File, int], None] = {}

    def list(self, folder: str = "") -> list[File]:
        """Every file below `folder`, by path."""
        prefix = "" if folder.rstrip("/") in ("", ".", MOUNT) else f"{check_path(folder)}/"
        with self._lock:
            return [file for path, file in sorted(self._files.items()) if path.startswith(prefix)]

    def exists(self, path: str) -> bool:
        with self._lock:
            return check_path(path) in self._files

    def stat(self, path: str) -> File:
        with self._lock:
            if (file := self._files.get(check_path(path))) is None:
                raise NotFoundError(f"There is no file {path!r:.200} in the workspace.")
            return file

    def open(self, path: str) -> IO[bytes]:
        """Open a file for reading, without holding it all in memory."""
        return self._store.open(self.stat(path).digest)

    def read_bytes(self, path: str) -> bytes:
        with self.open(path) as stream:
            return stream.read()

    def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return self.read_bytes(path).decode(encoding)

    def write(self, path: str, content: str | bytes | IO[bytes], *, executable: bool = False) -> File:
        """Create or replace a file. Text is written as UTF-8, and an open file is streamed."""
        path = check_path(path)
        if isinstance(content, str):
            content = content.encode("utf-8", "replace")
        if not isinstance(content, bytes) and not hasattr(content, "read"):
            raise InvalidInputError(f"The content of {path!r} must be text, bytes or an open binary file.")
        digest, size = self._store.put(
            io.BytesIO(content) if isinstance(content, bytes) else content, MAX_WORKSPACE_BYTES
        )
        self._change(path, file := File(path, size, digest, executable))
        return file

    def show(self, path: str, *, page: int = 1) -> File:
        """Put a picture, or a PDF from `page` on, before the model with this call's result, as the file is now."""
        if not isinstance(page, int) or page < 1:
            raise InvalidInputError(f"The page is {page!r:.40}. The first is 1.")
        with self._lock:
            if len(self._shown) >= MAX_ATTACHED:
                raise InvalidInputError(f"A call may show at most {MAX_ATTACHED} files.")
            self._shown[file := self.stat(path), page] = None
        return file

    def delete(self, path: str) -> None:
        self._change(self.stat(path).path, None)

    @cached_property
    def _files(self) -> Mapping[str, File]:
        return self._load()

    @cached_property
    def _tree(self) -> "Tree":
        """The tree that checks changes. It is built at the first change, since most calls only read."""
        tree = Tree(self._files)
        self._files = tree.files
        return tree

    def _change(self, path: str, file: File | None) -> None:
        with self._lock:
            if self._files.get(path) != file:
                self._tree.set(path, file)
                self._changes[path] = file


class Tree:
    """A set of files that could stand on a disk, and is within the limits."""

    def __init__(self, files: Mapping[str, File]) -> None:
        self.files: dict[str, File] = {}
        self._size = 0
        self._folders: dict[str, int] = {}
        for path, file in files.items():
            self._add(path, file)

    def set(self, path: str, file: File | None) -> None:
        old = self.files.get(path)
        if file is not None:
            clash = path if self._folders.get(path) else next((x for x in parents(path) if x in self.files), None)
            if clash:
                raise InvalidInputError(f"{clash!r} cannot be both a file and a folder.")
            if old is None and len(self.files) >= MAX_FILES:
                raise InvalidInputError(f"A workspace holds at most {MAX_FILES:,} files.")
            if self._size + file.size - (old.size if old else 0) > MAX_WORKSPACE_BYTES:
                raise InvalidInputError(f"A workspace holds at most {MAX_WORKSPACE_BYTES:,} bytes.")
        if old is not None:
            del self.files[path]
            self._count(path, -1, -old.size)
        if file is not None:
            self._add(path, file)

    def _add(self, path: str, file: File) -> None:
        self.files[path] = file
        self._count(path, 1, file.size)

    def _count(self, path: str, files: int, size: int) -> None:
        self._size += size
        for folder in parents(path):
            self._folders[folder] = self._folders.get(folder, 0) + files


def parents(path: str) -> list[str]:
    return [path[:index] for index, char in enumerate(path) if char == "/"]
