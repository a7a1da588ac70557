"""Commands that start and follow a run."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from onceward import ConflictError, InvalidInputError, Onceward, Run
from onceward.app.snapshot import RunSnapshot, TimelineTail
from onceward.app.views import moment
from onceward.base.names import DEFAULT_TENANT
from onceward.base.units import count
from onceward.cli.command import (
    As,
    ExitCode,
    Json,
    OnlyTenant,
    RunId,
    Tenant,
    actor_of,
    open_app,
    shut_down,
)
from onceward.cli.files import describe_files, show_file_summary
from onceward.cli.output import Screen, local_time, one_line, warn
from onceward.cli.prompts import Prompts
from onceward.cli.status import TimelinePrinter, actor_option, show_status
from onceward.definitions.files import MAX_FILES, Uploads, check_path

LONGEST_TIMER = 600.0
LONG_SILENCE = 5.0


def run(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")],
    text: Annotated[
        str | None,
        typer.Argument(
            metavar="INPUT",
            help="Text; JSON for a typed input; a path, if the agent uploads one; - for standard input.",
        ),
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="The same key continues the same run.")
    ] = None,
    deadline: Annotated[
        str | None, typer.Option("--deadline", metavar="DURATION", help="End as timed out after it, such as 2h.")
    ] = None,
    file: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="[NAME=]PATH", help="Start with this file or folder. May be repeated."),
    ] = None,
    actor: As = None,
    tenant: Tenant = DEFAULT_TENANT,
    json: Json = False,
) -> int:
    """Start or continue a run, and follow it.

    Exits 0 if it completed, 1 if it ended otherwise or is stuck, 3 if it is waiting.
    """
    screen, actor = Screen(json), actor_of(actor)
    if file and text is None:
        raise InvalidInputError("--file goes with an INPUT: a run is given its files when it starts.")
    files: Uploads | None = gather_files(file) if file else None
    with open_app() as app:
        definition = app._agent(agent)
        name = definition.name
        earlier = None if key is None else app.find(name, key, tenant=tenant)
        if text is not None:
            try:
                given = _read_input() if text == "-" else text
                # A run that the key has started keeps the files that it was given, whatever has become of the folder.
                if definition.upload and earlier is None and not file:
                    files = definition.upload(given)
                found = app.start(name, given, key=key, tenant=tenant, actor=actor, deadline=deadline, files=files)
            except ConflictError as error:
                raise InvalidInputError(str(error)) from None
        elif earlier is None:
            why = "A new run" if key is None else f"The key {key!r:.200} has started no run, and a new one"
            raise InvalidInputError(f"{why} needs an input: onceward run {name} INPUT")
        else:
            found = earlier
        return Follower(screen, app, found, actor, new=earlier is None).follow()


def follow(run_id: RunId, actor: As = None, tenant: OnlyTenant = None, json: Json = False) -> int:
    """Continue a run by its id, and follow it as `run` does."""
    screen, actor = Screen(json), actor_of(actor)
    with open_app() as app:
        return Follower(screen, app, app.run(run_id, tenant=tenant), actor, new=False).follow()


def _read_input() -> str:
    """Read standard input without its final newline, so that `echo text |` equals the argument `text`."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError:
        raise InvalidInputError("Standard input is not UTF-8 text. Convert it, or give the file's path.") from None


class Follower:
    """Prints the progress of a run and its descendants, and prompts for what they need, until they end or wait."""

    def __init__(self, screen: Screen, app: Onceward, run: Run, actor: str, *, new: bool) -> None:
        self._screen = screen
        self._app = app
        self._run = run
        self._actor = actor
        self._prompts = Prompts(screen, run, actor)
        snapshot = run.snapshot()
        self._printers: dict[str, TimelinePrinter] = {}
        self._tail = TimelineTail(snapshot)
        if new:
            self._tail.rewind()
        past = "" if new else f", after {count(snapshot.summary().hops, 'hop')}"
        screen.say(f"{'Started' if new else 'Following'} {run.id} of {run.agent}{past}", "bold")

    def follow(self) -> int:
        """Follow the run until it ends or waits, and return the exit code."""
        try:
            view = self._watch().view()
        except KeyboardInterrupt:
            return self._on_interrupt()
        self._screen.json(view.model_dump() | {"files": describe_files(self._run.files())})
        if view.output is not None:
            self._screen.say()
            self._screen.value(view.output)
        show_file_summary(self._screen, self._run)
        show_status(self._screen, self._app, self._run, view, self._actor)
        return ExitCode.for_status(view.status)

    def _watch(self) -> RunSnapshot:
        self._app._services.local.client_only, self._app._services.skip_schedules = False, True
        announced = None
        with suppress(TimeoutError):
            self._run.wait(0)  # Takes over from a process that died.
        while True:
            snapshot = self._run.snapshot()
            self._show_new_entries(snapshot)
            if snapshot.parked:
                if self._prompts.ask_next():
                    continue
                if (wakes_at := self._next_timer(snapshot)) is None:
                    return snapshot
                if wakes_at - self._app._now() > LONG_SILENCE and wakes_at != announced:
                    announced = wakes_at
                    self._screen.say(f"Waiting until {local_time(moment(wakes_at))}.", "dim")
            self._await_change(snapshot)

    def _await_change(self, last: RunSnapshot) -> None:
        if last.has_children:  # They move without changing its row, so it is looked at on a timer.
            time.sleep(0.2)
            return
        timer = self._next_timer(last) if last.parked else None
        explain_at: float | None = max(timer or 0, self._app._now()) + LONG_SILENCE
        pause = 0.005
        while True:
            time.sleep(pause)
            pause = min(pause * 1.3, 0.1)
            if last.is_outdated():
                return
            if explain_at is not None and self._app._now() >= explain_at:
                explain_at = None
                self._explain_silence(last)

    def _explain_silence(self, snapshot: RunSnapshot) -> None:
        if not self._app._services.is_local and not snapshot.has_worker():
            warn(
                "Nothing is moving. An Inngest server is configured, so this command only follows: check that the "
                "server is up, and that this app is served and synced. The run is recorded; Ctrl-C loses nothing."
            )
        elif snapshot.next_step:
            self._screen.say(f"Still waiting on {snapshot.next_step}.", "dim")

    def _next_timer(self, snapshot: RunSnapshot) -> float | None:
        """When the run goes on by itself, if that is worth waiting for."""
        wakes_at = snapshot.wakes_at
        return wakes_at if wakes_at is not None and wakes_at - self._app._now() <= LONGEST_TIMER else None

    def _on_interrupt(self) -> int:
        shut_down(self._app, f"To go on: onceward follow {self._run.id}{actor_option(self._actor)}")
        snapshot = self._run.snapshot()
        self._show_new_entries(snapshot)
        self._screen.json(snapshot.view().model_dump())
        return ExitCode.INTERRUPTED

    def _show_new_entries(self, snapshot: RunSnapshot) -> None:
        if self._screen.as_json:
            return
        for entry in self._tail.read(snapshot):
            if entry.kind != "run.ended":
                self._printer(entry.run_id).show([entry])

    def _printer(self, run_id: str) -> TimelinePrinter:
        if run_id not in self._printers:
            run = self._app.run(run_id).snapshot().summary()
            prefix = "" if run.id == self._run.id else f"{'  ' * run.depth}{run.agent} {run.id[4:8]} "
            self._printers[run_id] = TimelinePrinter(self._screen, self._app, run.agent, prefix)
        return self._printers[run_id]


def gather_files(options: Sequence[str]) -> dict[str, Path]:
    """The local files that `--file` names, by their paths in the workspace."""
    found: dict[str, Path] = {}
    for option in options:
        try:
            for given, path in _files_of(option):
                if (name := check_path(given)) in found:
                    raise InvalidInputError(f"{found[name]} is already named {name!r}. Rename one with NAME=PATH.")
                if len(found) >= MAX_FILES:
                    raise InvalidInputError(f"A workspace holds at most {MAX_FILES:,} files.")
                found[name] = path
        except OSError as error:
            raise InvalidInputError(f"--file {option}: {error.filename} cannot be read: {error.strerror}.") from None
        except InvalidInputError as error:
            raise InvalidInputError(f"--file {option}: {error}") from None
    return found


def _files_of(option: str) -> Iterator[tuple[str, Path]]:
    name, renamed, source = option.partition("=")
    if not renamed or os.path.lexists(option):  # As in year=2030/sales.csv.
        name, source = Path(option).name.removesuffix("..") or ".", option
    if not name or not source:
        raise InvalidInputError("Write it as PATH or NAME=PATH.")
    # Not every shell expands a tilde that follows an equals sign.
    path = Path.home() / source[2:] if source.startswith("~/") else Path(source)
    if not path.exists():
        raise InvalidInputError(f"There is no file or folder {source!r}.")
    if path.is_dir():
        yield from ((f"{name}/{each.relative_to(path).as_posix()}", each) for each in _files_in(path))
    elif path.is_file():
        yield name + path.name if name.endswith("/") else name, path
    else:
        raise InvalidInputError("It is a pipe or a device. Save its content to a file first.")


def _files_in(folder: Path) -> list[Path]:
    """List a folder's files. Hidden ones, such as `.env`, and links are left out: no agent gets them by accident."""
    files: list[Path] = []
    left_out, folders = [], [folder]
    while folders and len(files) <= MAX_FILES:
        for path in sorted(folders.pop().iterdir()):
            if path.name.startswith(".") or path.is_symlink() or not (path.is_dir() or path.is_file()):
                left_out.append(path)
            else:
                (folders if path.is_dir() else files).append(path)
    if left_out:
        names = ", ".join(one_line(str(each)) for each in left_out[:5]) + (", …" if left_out[5:] else "")
        warn(f"Left out as hidden, a link or no plain file: {names}. To bring one, give it a --file of its own.")
    if not files:
        raise InvalidInputError("The folder has no files to bring.")
    return files
