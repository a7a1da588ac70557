"""Lists and saves a run's files."""

import os
import secrets
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from rich.text import Text

from onceward import ConflictError, InvalidInputError, Run
from onceward.base.units import count, spoken_size
from onceward.cli.command import Json, OnlyTenant, RunId, open_app
from onceward.cli.output import Screen, one_line
from onceward.definitions.files import File

_FILES_IN_SUMMARY = 10

_MAX_TERMINAL_BYTES = 2**20


def files(
    run_id: RunId,
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", help="One file, for standard output unless --to is given.")
    ] = None,
    to: Annotated[
        str | None, typer.Option("--to", metavar="PLACE", help="Save PATH there; or, without one, every file under it.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """List a run's files, or fetch them."""
    screen, out = Screen(json), sys.stdout
    if to == "":
        raise InvalidInputError("--to is empty. Give a path; `.` is this folder.")
    if json and path is not None and to is None:
        raise InvalidInputError("A file's content cannot be printed as JSON. Add --to, or leave out --json.")
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        if to is not None:
            targets = _targets(run, path, to)
            save(run, targets, force=force)
            screen.json([{"path": name, "saved": str(target)} for name, target in targets.items()])
            screen.say(f"Saved {count(len(targets), 'file')} to {to}")
        elif path is not None:
            with run.open_file(path) as source:
                if screen.is_terminal:
                    screen.value(_as_text(source, path))
                else:
                    shutil.copyfileobj(source, out.buffer)
                    out.buffer.flush()
        else:
            screen.json(describe_files(held := run.files()))
            list_files(screen, held)
            if not held:
                screen.say(f"{run.id} holds no files.")


def describe_files(files: Sequence[File]) -> list[dict[str, Any]]:
    return [{"path": each.path, "size": each.size, "digest": each.digest} for each in files]


def list_files(screen: Screen, files: Sequence[File]) -> None:
    """Print each file's size and name. A name is never wrapped, so that it can be pasted."""
    screen.lines(Text.assemble((f"{spoken_size(each.size):>11}  ", "dim"), one_line(each.path)) for each in files)


def show_file_summary(screen: Screen, run: Run) -> None:
    if screen.as_json or not (files := run.files()):
        return
    screen.heading(f"{count(len(files), 'file')}, {spoken_size(sum(each.size for each in files))}")
    list_files(screen, files[:_FILES_IN_SUMMARY])
    if len(files) > _FILES_IN_SUMMARY:
        screen.say(f"  and {len(files) - _FILES_IN_SUMMARY:,} more")
    screen.heading("To fetch:", "")
    screen.commands(f"onceward files {run.id} --to {run.id}")


def path_inside(folder: Path, name: str) -> Path:
    """Join a name from untrusted code to `folder`. It has no `..`, but a link in the folder could lead out of it."""
    target = folder / name
    if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(folder)):
        raise ConflictError(f"{target} would be outside {folder}, through a link. Nothing was saved.")
    return target


def save(run: Run, targets: Mapping[str, Path], *, force: bool) -> None:
    """Save a run's files to disk. Every target is checked before the first is written."""
    for target in targets.values():
        _check(target, force)
    for name, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        # A rename replaces a link instead of writing through it, and keeps the old file until the new is whole.
        written = target.with_name(f".onceward-{secrets.token_hex(8)}") if force else target
        with run.open_file(name) as source, written.open("xb") as copy:
            try:
                shutil.copyfileobj(source, copy)
                copy.flush()
            except BaseException:
                written.unlink()
                raise
        if force:
            written.replace(target)


def _check(target: Path, force: bool) -> None:
    if blocker := next((each for each in target.parents if os.path.lexists(each) and not each.is_dir()), None):
        raise InvalidInputError(f"{blocker} is not a folder, so {target} cannot be written. Nothing was saved.")
    if target.exists() and not target.is_file():
        raise ConflictError(f"{target} exists, and is not a plain file. Nothing was saved.")
    if os.path.lexists(target) and not force:
        raise ConflictError(f"{target} exists, so nothing was saved. Choose another place, or pass --force.")


def _targets(run: Run, path: str | None, to: str) -> dict[str, Path]:
    place = Path(to)
    if path is None:
        return {each.path: path_inside(place, each.path) for each in run.files()}
    name = run.snapshot().workspace().stat(path).path
    return {name: path_inside(place, name.rpartition("/")[2]) if to.endswith("/") or place.is_dir() else place}


def _as_text(source: IO[bytes], path: str) -> str:
    content = source.read(_MAX_TERMINAL_BYTES + 1)
    if len(content) <= _MAX_TERMINAL_BYTES and b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    raise InvalidInputError(f"{path!r} is not text of at most 1 MiB. Save it with --to, or redirect the output.")
