"""Turns a folder on the caller's own disk into the files that a batch starts with. No tool of the agent calls it."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from onceward import InvalidInputError
from steps.payables.file_names import OUTPUTS, free_path, is_clutter, is_hidden, is_output
from steps.payables.reading import MAX_FILES, UNREADABLE


def invoices_in(folder: str | Path) -> dict[str, Path | str]:
    """For `app.start(payables, files=...)`: a folder and its subfolders, or one file. What stays behind is reported."""
    from steps.payables.formats import UnreadableError, check_file  # Imported late, for a quick start.

    files: dict[str, Path | str] = {}
    causes: dict[str, str] = {}
    taken = {OUTPUTS}
    for path, parts in _paths(folder):
        name = free_path(parts, taken)
        try:
            # A hidden file may hold secrets. An earlier export that came back with this run's would be imported twice.
            if is_hidden(name) or is_output(name):
                raise UnreadableError("It was not uploaded.")
            check_file(path)
            files[name] = path
        except UnreadableError as error:
            causes[name] = str(error)
    # An empty folder gets this file too, which distinguishes it from a run that was given no files.
    return files | {UNREADABLE: json.dumps(causes)} if causes or not files else files


def _paths(folder: str | Path) -> list[tuple[Path, tuple[str, ...]]]:
    if not str(folder).strip():
        raise InvalidInputError("No folder was named. Give the folder that holds the invoices.")
    try:
        root = Path(folder).expanduser().absolute()
        if root.is_file():
            return [(root, (root.name,))]
        paths = list(islice(_walk(sorted(root.iterdir())), MAX_FILES + 1))
    except FileNotFoundError:
        raise InvalidInputError(f"There is no folder {root}. Give the folder that holds the invoices.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"The folder {folder} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(paths) > MAX_FILES:
        raise InvalidInputError(f"There are over {MAX_FILES:,} files, which is all that one run takes. Split them.")
    return [(each, each.relative_to(root).parts) for each in paths]


def _walk(paths: list[Path]) -> Iterator[Path]:
    """Yield the files. A folder that is not entered is yielded itself, so that it gets a row in the report."""
    for path in (each for each in paths if not is_clutter(each.name)):
        try:
            entered = path.is_dir() and not path.is_symlink() and not is_hidden(path.name)
            inside = sorted(path.iterdir()) if entered else None
        except OSError:
            inside = None
        yield from [path] if inside is None else _walk(inside)
