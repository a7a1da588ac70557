"""Runs an agent from inside a user's own Inngest function, and waits for it durably."""

import asyncio
import itertools
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import inngest

from onceward.app.run import Run
from onceward.app.runtime import Services
from onceward.app.snapshot import RunSnapshot
from onceward.base.errors import ConfigurationError, InvalidInputError, LedgerError, OncewardError
from onceward.definitions.agent import Agent
from onceward.engines.events import mark_awaited
from onceward.state.decide import ENDED
from onceward.state.facts import Content

_FIRST_WAIT, _LONGEST_WAIT = 60, 86400
_FIELDS = ("input", "key", "tenant", "actor", "deadline")


def asked_of(agent: Agent, data: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a run, from the data with which its agent's function was invoked."""
    if agent.driver == "call":
        raise inngest.NonRetriableError("An open tool cannot be invoked from here. Use app.call or POST /v1/calls.")
    asked = {name: value for name, value in data.items() if name != "_inngest"}
    if unknown := next((name for name in asked if name not in _FIELDS), None):
        raise inngest.NonRetriableError(
            f'A run has no option {unknown!r:.80}. Invoke {agent.name} with {{"data": {{"input": ...}}}}, '
            f"and if you like {', '.join(_FIELDS[1:])}."
        )
    return asked


class Invocation:
    """One call of `invoke`. Step ids and outputs are frozen, since users' functions in flight replay them."""

    def __init__(self, services: Services, ctx: Any, step_id: str, agent: Agent, start: Callable[[str], Run]) -> None:
        if not isinstance(ctx, inngest.Context | inngest.ContextSync):
            raise ConfigurationError("invoke takes the ctx of an Inngest function. Elsewhere, use start(...).wait().")
        self._services, self._ctx, self._step_id, self._agent, self._start = services, ctx, step_id, agent, start

    def result(self) -> Any:
        if isinstance(self._ctx, inngest.Context):
            return self._awaited()
        steps, answer = self._steps(self._ctx.step.run), None
        try:
            while True:
                answer = steps.send(answer)
        except StopIteration as finished:
            return finished.value

    async def _awaited(self) -> Any:
        steps, answer = self._steps(lambda step_id, work: self._ctx.step.run(step_id, asyncio.to_thread, work)), None
        try:
            while True:
                answer = await steps.send(answer)
        except StopIteration as finished:
            return finished.value

    def _steps(self, run_step: Callable[[str, Callable[[], Any]], Any]) -> Generator[Any, Any, Any]:
        """Yields each step, and is sent its output, so that one body serves both kinds of function."""
        found = yield run_step(self._step_id, partial(self._begin, self._default_key()))
        for number in itertools.count():
            if found["status"] in ENDED:
                return self._output(found)
            # The end event is sent several times. The timeout is for when all of those came before the wait.
            yield self._ctx.step.wait_for_event(
                f"{self._step_id}: wait",
                event=self._services.inngest.events.ended_signal_name,
                if_exp=f'async.data.run == "{found["run"]}"',
                timeout=timedelta(seconds=min(_FIRST_WAIT * 1.5 ** min(number, 20) // 1, _LONGEST_WAIT)),
            )
            found = yield run_step(f"{self._step_id}: look", partial(self._read_status, found["run"]))

    def _default_key(self) -> str:
        """The same in every replay and retry, and another for each use of one step id in a loop."""
        used = vars(self._ctx).setdefault("_onceward_invoked", [])
        used.append(self._step_id)
        return f"inngest {self._ctx.run_id} {self._step_id[:500]} {used.count(self._step_id)}"

    def _begin(self, key: str) -> dict[str, Any]:
        try:
            run = self._start(key)
        except LedgerError:
            raise
        except OncewardError as error:
            raise inngest.NonRetriableError(str(error)) from None
        mark_awaited(self._services.ledger.database, self._services.ledger.row(run.id))
        return self._read_status(run.id)

    def _read_status(self, run_id: str) -> dict[str, Any]:
        snapshot = RunSnapshot(self._services.ledger, run_id)
        found = {"run": run_id, "tenant": snapshot.row.tenant, "status": snapshot.state.ended or snapshot.status}
        content = snapshot.output_content()
        return found | ({"output": content.model_dump(include={"value", "blob"})} if content else {})

    def _output(self, found: dict[str, Any]) -> Any:
        if found["status"] != "completed":
            run, status = found["run"], found["status"].replace("_", " ")
            raise inngest.NonRetriableError(f"{self._agent.name} ended as {status}. `onceward show {run}` says why.")
        value = self._services.ledger.load(found["tenant"], Content.model_validate(found.get("output", {})))
        with suppress(InvalidInputError):  # The type has changed since. The answer is still worth having.
            return self._agent.output.load(value)
        return value
