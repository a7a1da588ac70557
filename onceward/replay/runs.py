"""Chooses the runs, replays each, and gives its verdict."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict, Unpack

from onceward.app.application import MAX_PAGE
from onceward.app.authorization import authorize
from onceward.app.run import Run
from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError, NotFoundError, OncewardError
from onceward.base.names import DEFAULT_TENANT, check_count
from onceward.base.redaction import explain, redact
from onceward.base.threads import refuse_to_block_host
from onceward.base.units import Duration, count, positive_seconds
from onceward.definitions.messages import Model
from onceward.ledger.rows import RunRow
from onceward.models import FunctionModel
from onceward.replay.calls import recorded_writes
from onceward.replay.comparison import (
    Outcome,
    ReplayReport,
    RunReplay,
    Verdict,
    changed_arguments,
    compare_writes,
    is_reworded,
)
from onceward.replay.isolation import Models, ReplayRuntime, isolated
from onceward.replay.playback import Playback
from onceward.replay.recording import History, Recording
from onceward.replay.script import Script
from onceward.service import Onceward
from onceward.state.decide import Status
from onceward.worker.task import run_blocking

Source = str | os.PathLike[str] | Run

DEFAULT_LIMIT = 50


class Filters(TypedDict, total=False):
    agent: str | None
    since: Duration | datetime | None
    status: Status | None
    limit: int | None
    tenant: str | None
    viewer: str | None


class ReplayError(AssertionError):
    """A run would go otherwise today, or could not be played to its end."""

    def __init__(self, report: ReplayReport) -> None:
        failed = [str(each) for each in report.runs if each.verdict != "same"]
        super().__init__("\n".join([report.summary(), "", *failed]).rstrip())
        self.report = report


@dataclass(frozen=True)
class Chosen:
    name: str
    agent: str | None
    load: Callable[[], Recording]
    is_named: bool = True
    """False if a filter found the run, which is then skipped where there is nothing to replay."""


def replay(
    app: Onceward,
    *runs: Source,
    model: Models = None,
    strict: bool = False,
    save: str | os.PathLike[str] | None = None,
    **filters: Unpack[Filters],
) -> ReplayReport:
    """What today's code and models would do in recorded runs. No tool runs, and the ledger is only read.

    Args:
        runs: Runs, their ids, saved recordings, or folders of those. With none, the filters choose.
        model: A `Model` or a name to use instead, or a mapping from agents' names to these.
        strict: Count a language model's reworded text as a difference.
        save: A folder in which to save each run's recording.
        filters: `agent`, `since`, `status`, `limit` (default 50) and `tenant`. With `viewer`, other people's private
            runs are refused or left out.
    """
    refuse_to_block_host("`await asyncio.to_thread(replay, ...)`")
    check_models(app, model)
    chosen, has_more = choose(app, runs, filters)
    return ReplayReport([replay_one(app, each, model, strict, save) for each in chosen], has_more)


def replay_test(
    app: Onceward, *runs: Source, model: Models = None, strict: bool = False, **filters: Unpack[Filters]
) -> ReplayReport:
    """As `replay`, but raises `ReplayError` unless at least one run was played and each is the same."""
    __tracebackhide__ = True
    report = replay(app, *runs, model=model, strict=strict, **filters)
    if not (report.ok and any(each.verdict == "same" for each in report.runs)):
        raise ReplayError(report)
    return report


def check_models(app: Onceward, model: Models) -> None:
    """Check the model override up front, so that a misspelt name is one error and not one for each run."""
    given = model if isinstance(model, Mapping) else {} if model is None else dict.fromkeys(app.agents, model)
    errors = []
    for name, each in given.items():
        agent = app._agent(name)
        if not isinstance(each, str | Model):
            raise ConfigurationError(f"model= takes a name or a Model, not {each!r:.80}. Wrap a plan in FunctionModel.")
        try:
            if isinstance(each, str):
                app._services.runtime.models_of(agent, each)
        except ConfigurationError as error:
            errors.append(error)
    # A name may be that of one agent's own model, which no provider knows.
    if errors and (isinstance(model, Mapping) or len(errors) == len(given)):
        raise errors[0]


def choose(app: Onceward, runs: Sequence[Source], filters: Filters) -> tuple[list[Chosen], bool]:
    """The runs, oldest first, and whether the limit has left out older ones."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"There is no filter {min(unknown)!r}. Use {', '.join(Filters.__annotations__)}.")
    if not runs:
        check_count("The limit", limit := filters.get("limit"))
        matching = _matching(app, filters)
        rows = list(islice(matching, limit or DEFAULT_LIMIT))
        ids = {row.id for row in rows}
        tops = [row for row in reversed(rows) if ids.isdisjoint(row.path.split("/")[:-1])]
        chosen = [Chosen(x.id, x.agent, partial(Recording.of, app._services, x), is_named=False) for x in tops]
        return chosen, next(matching, None) is not None
    if any(filters.get(name) is not None for name in ("agent", "since", "status", "limit")):
        raise InvalidInputError("Give runs or filters, not both.")
    return list({each.name: each for source in runs for each in _named(app, source, filters)}.values()), False


def _matching(app: Onceward, filters: Filters) -> Iterator[RunRow]:
    """Yield the matching runs, newest first. A child plays with its parent, so only its own agent's name selects it."""
    agent, since, last = filters.get("agent"), filters.get("since"), None
    if agent is not None:
        app._agent(agent)
    if isinstance(since, datetime) and since.tzinfo is None:
        raise InvalidInputError("since needs a time zone.")
    earliest = since.timestamp() if isinstance(since, datetime) else 0
    if not (since is None or isinstance(since, datetime)):
        earliest = app._now() - positive_seconds(since, "since")
    while page := app.runs(
        tenant=filters.get("tenant") or DEFAULT_TENANT,
        agent=agent,
        status=filters.get("status"),
        before=last,
        limit=MAX_PAGE,
        children=agent is not None,
        viewer=filters.get("viewer"),
    ):
        for run in page:
            if (row := app._ledger.row(run.id)).created_at < earliest:
                return
            yield row
        last = page[-1].id


def _named(app: Onceward, source: Source, filters: Filters) -> list[Chosen]:
    if isinstance(source, Run) or (isinstance(source, str) and source.startswith("run_") and not Path(source).exists()):
        # A `Run` knows its own ledger, which need not be that of the app whose code is being tried.
        services = source._services if isinstance(source, Run) else app._services
        row = services.ledger.row(source.id if isinstance(source, Run) else source, filters.get("tenant"))

        def load() -> Recording:
            authorize(services.runtime, row, filters.get("viewer"), "read")
            return Recording.of(services, row)

        return [Chosen(row.id, row.agent, load)]
    path = Path(source)
    if not (files := sorted(path.glob("*.json")) if path.is_dir() else [path] if path.exists() else []):
        raise NotFoundError(f"{str(path)!r:.200} is no run's id, no recording, and no folder that holds one.")
    return [Chosen(str(each), None, partial(Recording.load, each)) for each in files]


def replay_one(
    app: Onceward, chosen: Chosen, model: Models, strict: bool, save: str | os.PathLike[str] | None = None
) -> RunReplay:
    """Replay one run. Any error becomes its verdict, so that the others are still played."""
    try:
        try:
            recording = chosen.load()
        except ConflictError as error:
            return RunReplay(chosen.name, chosen.agent, "error" if chosen.is_named else "skipped", str(error))
        if save is not None:
            recording.save(Path(save))
        with isolated(app._services, recording, model) as runtime:
            playback = Playback(runtime, recording)
            run_blocking(playback.play())
            return _judge(runtime, recording, playback, strict)
    except Exception as error:
        why = redact(str(error)) if isinstance(error, OncewardError) else explain(error)
        return RunReplay(chosen.name, chosen.agent, "error", why)


def _judge(runtime: ReplayRuntime, recording: Recording, playback: Playback, strict: bool) -> RunReplay:
    played, then, now = playback.runs.values(), recording.root, playback.history()
    unrecorded = [each for run in played for each in run.calls.unrecorded]
    before = Outcome(then.status, _output(runtime, recording, then), _reason(then), recording.usage)
    after = Outcome(now.status, _output(runtime, recording, now), _reason(now), playback.usage)
    reason = playback.gave_up or _why_unfinished(runtime, playback)
    if unrecorded:
        reason = "It stopped at a read that was never recorded, so what would follow is not known."
    scripts = {x.id: Script(x.entries, 0) for x in recording.histories.values()} | {x.row.id: x.script for x in played}
    old = [
        write
        for history in recording.histories.values()
        for write in recorded_writes(scripts[history.id], history.started.agent)
    ]
    new = [write for run in played for write in run.calls.writes]
    writes = compare_writes(old, new, is_whole=reason is None)
    notes = [note for run in played for note in run.calls.notes]
    if assumed := sum(each.is_assumed for each in new):
        notes.append(f"The approval rules of {count(assumed, 'write')} read live data, and were taken as recorded.")
    output: Any = None
    if reason is None:
        output = "different" if changed_arguments(before.output, after.output) else "same"
        by_language_model = {then.last_model, now.last_model} - {None, FunctionModel.name}
        is_typed = bool(runtime.agents[recording.agent].output.schema) and not isinstance(before.output, str)
        if output == "different" and by_language_model and is_reworded(before.output, after.output, is_typed=is_typed):
            output = "reworded"
    is_same = before.status == after.status and all(each.change == "same" for each in writes)
    is_same = is_same and (output == "same" or (output == "reworded" and not strict))
    verdict: Verdict = "incomplete" if reason else "same" if is_same else "different"
    return RunReplay(recording.id, recording.agent, verdict, reason, writes, unrecorded, before, after, output, notes)


def _why_unfinished(runtime: ReplayRuntime, playback: Playback) -> str | None:
    """Explain a run that got stuck for a reason unrelated to the change, if there is one."""
    for run in (each for each in playback.runs.values() if each.state.stuck):
        if run.history and run.history.state.stuck == run.state.stuck:
            continue
        if run.calls.has_guessed and run.state.driver == "workflow":
            return f"It got stuck after a write whose result the record does not hold. {run.state.stuck}"
        if run.state.driver == "model":
            return f"{run.row.agent!r} got stuck. {run.state.stuck}"
    return None


def _output(runtime: ReplayRuntime, recording: Recording, history: History) -> Any:
    return history.output and runtime.ledger.load(recording.tenant, history.output)


def _reason(history: History) -> str | None:
    state = history.state
    return state.stuck or state.reason or (state.over_budget.reason if state.over_budget else None)
