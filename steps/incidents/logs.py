"""The log files that the set-up names, read as a stream."""

import glob
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from onceward import ToolError
from steps.incidents.log_templates import MAX_LINE
from steps.incidents.setup import Setup

MAX_CHARACTERS = 2**30


def log_files(setup: Setup) -> dict[str, Path]:
    """List the configured log files by name, newest first. No other file can be read."""
    names = {
        name
        for pattern in setup.logs
        for name in glob.glob(os.path.expanduser(pattern), root_dir=setup.folder, recursive=True)  # noqa: PTH111, PTH207
    }
    found = {name: path for name in sorted(names) if setup.is_own_file(path := setup.folder / name)}
    return dict(sorted(found.items(), key=lambda each: -each[1].stat().st_mtime))


def log_file(setup: Setup, name: str) -> Path:
    files = log_files(setup)
    if name not in files:
        raise ToolError(f"There is no log file {name!r:.200}. The newest are: {', '.join(list(files)[:40]) or 'none'}.")
    return files[name]


def lines_of(path: Path) -> Iterator[str]:
    """Stream the lines of a UTF-8 file, plain or gzip. A long line is cut, and a stray byte is replaced."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            with io.TextIOWrapper(stream, "utf-8-sig", "replace") as text:
                size, continued = 0, False
                while piece := text.readline(MAX_LINE):
                    # No pattern would match in UTF-16 or binary data, so the file would wrongly seem free of errors.
                    if not size and "\0" in piece.strip("\0"):
                        raise ToolError(f"{path.name} is not UTF-8 text. Have it written as UTF-8.")
                    if (size := size + len(piece)) > MAX_CHARACTERS:
                        raise ToolError(f"{path.name} is over 1 GiB. Rotate it, or query it through Loki.")
                    if not continued:
                        yield piece
                    continued = piece[-1] != "\n"
    except (OSError, EOFError, zlib.error) as error:
        raise ToolError(f"{path.name} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
