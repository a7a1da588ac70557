"""Crashes a run at every boundary, and checks what became of its effects."""

import asyncio
import inspect
import itertools
import logging
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.serialization import clip
from onceward.testing.determinism import NOT_DETERMINISTIC, watch_clocks
from onceward.testing.driver import Boundary, Crash, FaultPoint, HangingError, Worker
from onceward.testing.faults import FAULTS, Fault, inject, replace_worker
from onceward.testing.harness import Harness
from onceward.testing.history import CallHistory, CallProblem, suspicions, violations

_SHOWN = 5

Scenario = Callable[[Harness], Any]

_UNREACHED = (
    "The scenario never came to this boundary, so it does not do the same each time. Make its fakes inside it, "
    "and let nothing in it depend on chance or on the real clock."
)


@dataclass(frozen=True)
class Case:
    """One fault at one boundary, and what went wrong."""

    id: str
    """Such as "crash@17". `crash_test(scenario, only=id)` plays it again."""
    boundary: str
    tools: tuple[str, ...]
    """The tools at fault, as far as the harness can tell."""
    problem: str

    def __str__(self) -> str:
        return f"{self.id}, {self.boundary}:\n{textwrap.indent(self.problem, '    ')}"


@dataclass(frozen=True)
class Report:
    boundaries: int
    cases: int
    """How many were played."""
    failures: tuple[Case, ...]

    def __str__(self) -> str:
        return f"{self.boundaries} boundaries, {self.cases} cases, {len(self.failures)} failed"


class CrashTestError(OncewardError, AssertionError):
    """Some cases failed. Its cause is what the scenario raised in the first."""

    def __init__(self, report: Report) -> None:
        self.report = report
        # One case for each tool, so that one bad tool does not hide another.
        firsts: dict[tuple[str, ...], Case] = {}
        for case in report.failures:
            firsts.setdefault(case.tools, case)
        shown = list(firsts.values())[:_SHOWN]
        rest = ", ".join(case.id for case in report.failures if case not in shown)
        replay = f"To play one case again, with its log: crash_test(scenario, only={shown[0].id!r})"
        super().__init__("\n".join([f"{report}.", *map(str, shown), *([f"Also: {rest}."] if rest else []), replay]))


class Trial(Harness):
    def __init__(self, fault: Fault | None = None, target: Boundary | None = None, max_moves: int = 0) -> None:
        super().__init__()
        self.passed: dict[Boundary, FaultPoint] = {}
        self.injected = False
        self.stuck: list[str] = []
        self.ledger_faults: list[str] = []
        self._fault, self._target = fault, target
        self._error: BaseException | None = None
        self._driver.max_moves = max_moves or self._driver.max_moves
        self._driver.after_step = self._after_step

    @property
    def moves(self) -> int:
        return self._driver.moves

    def play(self, scenario: Scenario) -> None:
        __tracebackhide__ = True
        with self:
            try:
                if inspect.iscoroutine(played := scenario(self)):
                    asyncio.run(played)  # Not on the tools' loop, which its waits would block.
            finally:
                self._recover_and_verify()

    def call_problems(self, check: Callable[[CallHistory], Iterable[CallProblem]]) -> list[CallProblem]:
        calls = sorted(self._history.calls.values(), key=lambda history: history.name)
        return [problem for history in calls for problem in check(history)]

    def _recover_and_verify(self) -> None:
        """Let the runs recover and verify the ledger, even if the scenario failed: a ledger fault may be the cause."""
        if self._app is None:
            return
        try:
            self._driver.recover()
        except HangingError as error:
            self.ledger_faults.append(str(error))
        runs = {name: self._app.run(run_id) for run_id, name in self._history.runs.items()}
        self.stuck = [f"{name} is stuck: {run.reason}" for name, run in runs.items() if run.status == "stuck"]
        self.ledger_faults += self._faults()
        self._app = None

    def _at_boundary(self, worker: Worker, boundary: Boundary, point: FaultPoint) -> None:
        super()._at_boundary(worker, boundary, point)
        self.passed[boundary] = point
        if self._fault and boundary == self._target and not self.injected:
            self.injected = True
            try:
                inject(self._fault, self._driver, worker, boundary)
            except Crash:
                raise
            except BaseException as error:
                # The worker would take it for its tool's or its step's own failure.
                self._error, worker.dead = error, True
                raise Crash from None

    def _after_step(self, worker: Worker) -> None:
        if not worker.dead:
            try:
                self._hooks.responded(worker)
            except Crash:
                assert self._error is not None
        if error := self._error:
            self._error = None
            raise error
        if worker.dead:
            replace_worker(self._driver, worker)


@dataclass(frozen=True)
class _Played:
    id: str
    boundary: str
    error: Exception | None
    problems: list[str]
    violations: list[CallProblem]
    suspicions: list[CallProblem]

    @property
    def passed(self) -> bool:
        return not (self.error or self.problems or self.violations)


def crash_test(scenario: Scenario, *, only: str | None = None) -> Report:
    """Play `scenario(harness)` with a crash, a duplicate delivery and a stale worker at every boundary in turn.

    The scenario makes its fakes, deploys an app, runs it and asserts what must hold. Raises `CrashTestError` if that
    or a promise of the ledger's fails in any case.

    Args:
        only: One case, such as "crash@17". Or a fault ("crash", "duplicate", "stale"), a kind of boundary ("commit",
            "send", "event", "response"), or one of each, as in "crash send".
    """
    __tracebackhide__ = True
    if not callable(scenario):
        raise ConfigurationError(f"crash_test takes a function of the harness, not {scenario!r:.80}.")
    first = _play_without_faults(scenario)
    boundaries = _in_order(first.passed)
    chosen = _choose(only, boundaries)
    with _silence() if len(chosen) > 1 else nullcontext():
        played = [_play(scenario, first, fault, number, boundaries[number - 1]) for fault, number in chosen]
    # Of several calls that were repeated, leave out those whose repeat did no harm in another case.
    harmless = {
        *first.call_problems(suspicions),
        *(x for each in played if each.passed for x in each.suspicions),
    }
    failed = [each for each in played if not each.passed]
    failures = tuple(
        _case(x, x.violations or [y for y in x.suspicions if y not in harmless] or x.suspicions) for x in failed
    )
    report = Report(len(boundaries), len(played), failures)
    if failed:
        raise CrashTestError(report) from failed[0].error
    return report


def _play_without_faults(scenario: Scenario) -> Trial:
    __tracebackhide__ = True
    trial = Trial()
    try:
        with watch_clocks() as clock_reads:
            trial.play(scenario)
        if broken := [*clock_reads, *trial.ledger_faults, *(each.text for each in trial.call_problems(violations))]:
            raise AssertionError(broken[0])
    except Exception as error:
        error.add_note(" ".join(["The scenario fails with no fault at all.", *trial.stuck]))
        raise
    if not trial.passed:
        raise ConfigurationError("The scenario ran nothing. Start a run on the app that harness.deploy(app) returns.")
    if trial.stuck and not any(each.kind == "send" for each in trial.passed):
        raise ConfigurationError(f"The scenario reaches no tool, because {trial.stuck[0]}")
    return trial


def _in_order(passed: dict[Boundary, FaultPoint]) -> list[Boundary]:
    """Sort concurrent reads' boundaries, so that a case's number does not depend on the order of threads."""
    groups = itertools.groupby(passed, key=lambda each: each.kind == "send" or each)
    return [each for _, group in groups for each in sorted(group, key=lambda x: (x.number, x.side == "after"))]


def _choose(only: str | None, boundaries: list[Boundary]) -> list[tuple[Fault, int]]:
    words = set() if only is None else set(str(only).split())
    chosen = [
        (fault, number)
        for fault in FAULTS
        for number, boundary in enumerate(boundaries, 1)
        if words <= {f"{fault}@{number}", fault, boundary.kind}
    ]
    if not chosen:
        kinds = ", ".join(sorted({each.kind for each in boundaries}))
        raise ConfigurationError(
            f"No case matches {only!r:.80}. Give a case from 'crash@1' to 'stale@{len(boundaries)}'; "
            f"or a fault ({', '.join(FAULTS)}), a kind of boundary ({kinds}), or one of each."
        )
    return chosen


def _play(scenario: Scenario, first: Trial, fault: Fault, number: int, boundary: Boundary) -> _Played:
    name, point = f"{fault}@{number}", first.passed[boundary]
    tools = f" ({', '.join(point.tools)})" if point.tools else ""
    where = f"{boundary.side} {point.what}{tools}, in step {boundary.step!r} of {boundary.run}"
    trial, error = Trial(fault, boundary, max_moves=10 * first.moves + 1000), None
    try:
        trial.play(scenario)
    except Exception as raised:
        error = raised
    except BaseException as raised:  # Such as `pytest.fail`, or Ctrl-C.
        raised.add_note(f"In the case {name}, {where}.")
        raise
    stuck = trial.stuck[len(first.stuck) :]
    problems = [*([] if trial.injected else [_UNREACHED]), *stuck, *trial.ledger_faults]
    if any("no longer fits its record" in each for each in stuck):
        problems.append(NOT_DETERMINISTIC)
    found = [trial.call_problems(check) for check in (violations, suspicions)]
    return _Played(name, where, error, problems, *found)


def _case(played: _Played, call_problems: list[CallProblem]) -> Case:
    raised = [clip(f"{type(played.error).__name__}: {played.error}".rstrip(": "), 500)] if played.error else []
    lines = [*(each.text for each in call_problems), *played.problems, *raised]
    return Case(played.id, played.boundary, tuple(dict.fromkeys(each.tool for each in call_problems)), "\n".join(lines))


@contextmanager
def _silence() -> Iterator[None]:
    """Disable logging, since hundreds of cases would bury the report in warnings about injected faults."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
