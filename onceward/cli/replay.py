"""The command that plays recorded runs against today's code."""

import sys
from pathlib import Path
from typing import Annotated, cast

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from onceward import InvalidInputError
from onceward.app.views import Status
from onceward.cli.command import As, ExitCode, Json, OnlyTenant, actor_of, open_app
from onceward.cli.output import Screen, one_line

_STYLES = {"same": "green", "different": "bold red", "incomplete": "yellow", "error": "red", "skipped": "dim"}


def replay(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN...", help="Runs' ids, saved recordings, or folders of those.")
    ] = None,
    agent: Annotated[str | None, typer.Option("--agent", metavar="NAME", help="This agent's runs.")] = None,
    since: Annotated[str | None, typer.Option("--since", metavar="AGE", help="Those younger than it, as 7d.")] = None,
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help="Those with it.")] = None,
    limit: Annotated[int | None, typer.Option("--limit", metavar="N", min=1, help="The latest N. Default: 50.")] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Try this model instead.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Count reworded text as a difference.")] = False,
    save: Annotated[Path | None, typer.Option("--save", metavar="FOLDER", help="Save each recording there.")] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> int:
    """Show what today's code would do in past runs, and exit 1 on a difference.

    No tool runs, and the ledger is only read. Models are called, and charge as usual.
    """
    from onceward.replay import ReplayReport  # Every other command would wait for this import.
    from onceward.replay.runs import Filters, check_models, choose, replay_one

    if not (runs or agent or since or status or limit):
        raise InvalidInputError("Name the runs to replay, or choose them with --agent, --since, --status or --limit.")
    screen, results = Screen(json), []
    filters = Filters(
        agent=agent, since=since, status=cast(Status | None, status), limit=limit, tenant=tenant, viewer=actor_of(actor)
    )
    with open_app() as app:
        check_models(app, model)
        chosen, has_more = choose(app, runs or (), filters)
        progress = _progress_bar()
        task = progress.add_task("", total=len(chosen))
        for each in chosen:
            progress.update(task, description=one_line(each.name))
            with progress:  # Taken down while a result is printed, which may go to the same terminal.
                results.append(result := replay_one(app, each, model, strict, save))
            progress.advance(task)
            head, *details = str(result).split("\n")
            screen.lines([Text(head, _STYLES[result.verdict]), *map(Text, details)])
    report = ReplayReport(results, has_more)
    screen.json(report.as_json())
    screen.lines([Text(f"\n{report.summary()}" if results else report.summary())])
    return ExitCode.OK if report.ok else ExitCode.FAILED


def _progress_bar() -> Progress:
    return Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not sys.stderr.isatty(),
    )
