"""Runs agents in process, on a temporary ledger."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from onceward.app.approvals import ApprovalRequest
from onceward.app.run import Run
from onceward.app.snapshot import RunSnapshot
from onceward.app.views import CallView, moment
from onceward.base.errors import ConfigurationError, InvalidInputError, NotAllowedError
from onceward.base.serialization import plain
from onceward.base.units import Duration, seconds
from onceward.definitions.approval import Roles, members
from onceward.definitions.messages import Model
from onceward.ledger.rows import split_call_id
from onceward.service import Onceward
from onceward.testing.driver import Boundary, Clock, Driver, FaultPoint, Worker
from onceward.testing.faults import FaultHooks
from onceward.testing.history import SendHistory
from onceward.testing.temporary import connect, copy_app, new_home

Approve = bool | Callable[[ApprovalRequest], bool | None] | None
Resolve = Callable[[CallView], Literal["done", "not_done", "failed"] | None]


class Harness:
    """An empty ledger and a clock that stands still. In pytest it is the fixture `harness`.

        with Harness() as harness:
            run = harness.deploy(app).start("payer", "Settle March").wait()
            harness.advance("3d")

    Runs move only inside `run.wait()`, `advance` and `finish`, one step at a time. Leaving verifies the ledger.
    """

    home: Path
    """A folder that goes when the harness does. Until then `ONCEWARD_HOME` names it."""

    def __init__(self) -> None:
        self._clock = Clock()
        self._driver = Driver(self._clock)
        self._history = SendHistory()
        self._hooks = FaultHooks(self._history, self._at_boundary)
        self._app: Onceward | None = None
        self._open: ExitStack | None = None
        self._driving = threading.RLock()
        """`await run` and `acall` wait on threads, and several may do so at once."""

    @property
    def now(self) -> datetime:
        """The ledger's time. It starts at the real one."""
        return moment(self._clock.now())

    def deploy(self, app: Onceward, *, models: Mapping[str, Model] | None = None, deps: object = None) -> Onceward:
        """A copy of `app` on this harness, with `models` in place of those of the agents that it names, and `deps`.

        Deploy again to go on with the same runs under other code. The engine then starts empty.
        """
        if not isinstance(app, Onceward):
            raise ConfigurationError(f"deploy takes an app, not {app!r:.80}. Give it Onceward([agent, ...]).")
        if self._open is None:
            raise ConfigurationError("This harness is not open. Use it in `with Harness() as harness:`.")
        copied = copy_app(app, self.home, models or {})
        self._open.callback(copied.close)
        self._app, services = copied, copied._services
        services.runtime.deps = app._services.runtime.deps if deps is None else deps
        connect(services.ledger.database, self._clock)
        services.local.client_only = True
        services.local.close()  # The driver takes its place.
        vars(services)["take_over"] = self._wait  # `Run.wait` calls it, and then finds nothing left to wait for.
        self._driver.serve(services)
        self._hooks.install(services)
        return copied

    def advance(self, duration: Duration) -> None:
        """Let so much time pass, doing all that falls due in it. `advance(0)` does what is due now."""
        self._deployed()
        self._driver.advance(seconds(duration, "The time to advance"))

    def finish(self, run: Run, *, approve: Approve = True, resolve: Resolve | None = None) -> Run:
        """`run.wait()`, with people who answer at once. It returns when they have nothing more to say.

        Args:
            approve: True, False, None to leave requests open, or `fn(request)` returning one of these.
            resolve: `fn(call)` for a write whose outcome is unknown, returning "done", "not_done", "failed" or None.
                By default the answer is what the harness saw the tool do.
        """
        app = self._deployed()
        run, roles = app.run(run.id), app._services.runtime.roles
        answered = True
        while answered:
            self._driver.count_move()
            unknown = [call for call in run.wait().unresolved if call.waiting_for == "unknown_outcome"]
            # One answer at a time, since it may void the other questions.
            answered = any(_resolve(run, call, resolve, self._history, roles) for call in unknown) or any(
                _answer(request, approve, roles) for request in run.approvals()
            )
        return run

    def __enter__(self) -> Self:
        if hasattr(self, "home"):
            raise ConfigurationError("A harness opens only once. Make a new one.")
        self._open = ExitStack()
        self.home = self._open.enter_context(new_home())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._open is not None
        with self._open:
            self._open = None
            if kind is None and (faults := self._faults()):
                raise AssertionError(" ".join(faults))

    def _faults(self) -> list[str]:
        return [f"The ledger is not sound: {each.text}" for each in self._app.verify().faults] if self._app else []

    def _deployed(self) -> Onceward:
        if self._app is None or self._open is None:
            raise ConfigurationError("This harness has no app, or has been closed. Call harness.deploy(app) first.")
        return self._app

    def _wait(self, run_ids: Sequence[str]) -> None:
        ledger = self._deployed()._ledger
        with self._driving:
            self._driver.run_until(lambda: RunSnapshot(ledger, run_ids[0]).at_rest)

    def _at_boundary(self, worker: Worker, boundary: Boundary, point: FaultPoint) -> None:
        if boundary.kind == "commit" and boundary.side == "before":
            self._driver.count_move()


def _answer(request: ApprovalRequest, approve: Approve, roles: Roles) -> bool:
    """Answer as the first member of the role who may and has not voted. False if the request is to stay open."""
    verdict = approve(request) if callable(approve) else approve
    if verdict is None:
        return False
    starter = request._services.ledger.projected_state(request.run_id)[1].state.actor or "anyone"
    people = frozenset([starter]) if request._asked.rule.anyone else members(roles, request.tenant, request.role)
    for actor in sorted(people - {*request.approved_by}):
        try:
            request.approve(actor=actor) if verdict else request.deny(actor=actor)
        except NotAllowedError:
            continue
        if not verdict or actor in request.approved_by:
            return True
    raise NotAllowedError(
        f"{request.tool!r} needs another answer from the role {request.role!r}, and no member is left who may give it. "
        "Whoever started the run may not approve: start it as someone else, or add a member."
    )


def _resolve(run: Run, call: CallView, resolve: Resolve | None, history: SendHistory, roles: Roles) -> bool:
    """Resolve an unknown outcome, by default as observed. That is not known for a send that raised or is running."""
    sends = history.calls[call.id].sends if call.id in history.calls else []
    done = next((each for each in sends if each.took_effect), None)
    if call.sender and not done:
        return False
    if resolve:
        outcome = resolve(call)
    else:
        outcome = "done" if done else "not_done" if all(each.outcome == "refused" for each in sends) else None
    if outcome is None:
        return False
    try:
        result = plain(done.value) if done and done.outcome == "returned" and outcome == "done" else None
    except InvalidInputError:
        result = None
    snapshot = RunSnapshot(run._ledger, split_call_id(call.id)[0])
    rules = snapshot.rules(snapshot.state.calls[split_call_id(call.id)[1]])
    for actor in sorted({each for rule in rules for each in members(roles, run.tenant, rule.role)}):
        with suppress(NotAllowedError):
            run.resolve(call.id, outcome, attempt=call.attempts, result=result, actor=actor)
            return True
    run.resolve(call.id, outcome, attempt=call.attempts, result=result)
    return True
