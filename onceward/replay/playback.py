"""Plays one recording against today's definitions.

Models, workflows, children and undo take their usual hops. Those that run a tool, a look-up or a refresh are never
reached: every other call is held as soon as it is asked for, and answered from the record.
"""

import secrets
import time
from collections import deque
from dataclasses import replace
from typing import Any

from onceward.agents.children import new_run
from onceward.agents.runtime import AgentHop
from onceward.base.errors import NotFoundError
from onceward.definitions.messages import Usage
from onceward.definitions.workflow import Workflow
from onceward.engines.steps import _perform
from onceward.ledger import outbox, queries
from onceward.ledger.commit import RunTransaction
from onceward.ledger.rows import RunRow, call_id, split_call_id
from onceward.replay.calls import Calls, PlayedCall, held
from onceward.replay.isolation import ReplayRuntime
from onceward.replay.recording import Entry, History, Recording
from onceward.replay.script import Event, Script
from onceward.state import facts as f
from onceward.state.decide import AskModel, Compact, PlanUndo, RunWorkflow, StartChildren, Wait, decide
from onceward.state.run import State
from onceward.workflows.execution import Execution
from onceward.workflows.hop import Workflows

_MODEL_RETRIES = 3
_LONGEST_BACK_OFF = 60


class PlayedRun:
    def __init__(self, row: RunRow, state: State, recording: Recording, parent: "PlayedRun | None") -> None:
        history = recording.histories.get(row.id)
        self.row, self.state, self.history, self.parent = row, state, history, parent
        self.script: Script = Script(history.entries if history else [], parent.script.now if parent else 0)
        self.calls = Calls(self.script, row.agent, recording)
        self.is_halted = False
        """It, or a descendant, has asked for what the record lacks."""

    def next_event(self, *, before_reply: bool) -> PlayedCall | Event | None:
        """Return the next event in recorded order. An outside event that came while no call was open comes last."""
        script = self.script
        open_calls = [self.calls.played[n] for n in self.state.calls if n in self.calls.played]
        first = min((x for x in open_calls if x.events), key=lambda x: x.events[0].position, default=None)
        position = first.events[0].position if first else float("inf")
        since = min((each.since for each in open_calls), default=float("inf"))
        if before_reply:
            since = min(since, script.cursor)
        if outside := next((x for x in script.outside if since < x.position < position), None):
            position = outside.position
        if before_reply:
            return (outside or first) if position < script.boundary else None
        return outside or first or next(iter(script.outside), None)


class _Execution(Execution):
    """A workflow with its recorded time and ids."""

    def __init__(self, runtime: ReplayRuntime, workflow: Workflow[..., Any], run: PlayedRun) -> None:
        super().__init__(runtime, workflow, replace(run.row, id=run.history.first_id) if run.history else run.row)
        self._played = run

    def sample(self, kind: Any) -> Any:
        if kind == "messages":
            return super().sample(kind)
        played = self._played.calls.played.get(self._after)
        after = played.recorded.asked.call if played and played.recorded else None
        return self._played.script.sample(kind, after if self._after else 0)


class Playback:
    def __init__(self, runtime: ReplayRuntime, recording: Recording) -> None:
        self.runs: dict[str, PlayedRun] = {}
        """Parents before their children."""
        self.gave_up: str | None = None
        self.usage = Usage()
        self._runtime, self._ledger, self._recording = runtime, runtime.ledger, recording
        self._workflows = Workflows()
        self._most_turns = 2 * recording.usage.turns + 10
        self._most_hops = 10 * sum(len(each.entries) for each in recording.histories.values()) + 500

    async def play(self) -> None:
        try:
            self._start()
            for _ in range(self._most_hops):
                if self.gave_up or not await self._step():
                    return
            self.gave_up = f"It had not ended after {self._most_hops:,} hops, far more than the recorded run took."
        finally:
            self._workflows.close()

    def history(self) -> History:
        """Return the history of the replay itself."""
        row = self._ledger.row(self._recording.id)
        return History(row.id, row.id, [Entry(x.at, x.fact) for x in self._ledger.journal.entries(row)])

    def _start(self) -> None:
        recording, started = self._recording, self._recording.root.started
        if (agent := self._runtime.agents.get(recording.agent)) is None:
            raise NotFoundError(
                f"The agent {recording.agent!r} is no longer defined. "
                f"If it was renamed, add aliases=[{recording.agent!r}] to the new one."
            )
        value = self._ledger.load(recording.tenant, started.input)
        given = {name: getattr(started, name) for name in ("actor", "key", "workspace", "attached")}
        run = new_run(self._ledger, agent, value, recording.tenant, **given)
        run.row.id = run.row.family = run.row.root_id = run.row.path = recording.id
        if agent.driver == "call":
            asked = self._runtime.asked(agent, recording.tenant, 1, value["tool"], value["args"], id="")
            run = replace(run, facts=[*run.facts, f.CallRequested(calls=(asked,), nonce=secrets.token_urlsafe(12))])
        self._add(self._ledger.create(run), None)

    def _add(self, row: RunRow, parent: PlayedRun | None) -> None:
        run = self.runs[row.id] = PlayedRun(row, self._ledger.journal.state(row), self._recording, parent)
        if isinstance(agent := self._runtime.agents[row.agent], Workflow):
            self._workflows._kept[row.id] = _Execution(self._runtime, agent, run)

    async def _step(self) -> bool:
        """Advance one run, children first. A child's end is played in the order of its parent's record."""
        for run in reversed(self.runs.values()):
            is_over = run.state.ended and not (run.state.calls or run.script.outside)
            if not (run.is_halted or is_over) and await self._advance(run):
                return True
        return False

    async def _advance(self, run: PlayedRun) -> bool:
        state = run.state
        ready = [x for x in state.calls.values() if x.hold is None and x.kind != "undo"]
        if not state.stuck and (tools := [each for each in ready if each.kind != "child"]):
            hop = self._begin(run)
            self._commit(run, await run.calls.hold(hop, tools))
            return True
        played = run.calls.played
        if not state.stuck and any(x.number not in played or played[x.number].is_answered for x in ready):
            run.calls.match_children(self._begin(run), ready)
            self._commit(run, self._hold_children(run, [each.number for each in ready]))
            return True
        work = decide(state)
        if isinstance(work, Wait) and state.model_retry_at is not None and not (state.ended or state.stuck):
            self._back_off(run, state.model_retry_at)
        elif not isinstance(work, StartChildren | PlanUndo) and (
            event := run.next_event(before_reply=not isinstance(work, Wait))
        ):
            if isinstance(event, PlayedCall):
                self._commit(run, await run.calls.play(self._begin(run), event))
            else:
                self._commit(run, self._from_outside(run, event))
        elif isinstance(work, AskModel | Compact | RunWorkflow | StartChildren | PlanUndo):
            await self._take_hop(run, work)
        else:
            return False
        return True

    async def _take_hop(
        self, run: PlayedRun, work: AskModel | Compact | RunWorkflow | StartChildren | PlanUndo
    ) -> None:
        if isinstance(work, AskModel | Compact) and self.usage.turns >= self._most_turns:
            took = self._recording.usage.turns
            self.gave_up = f"The model had not finished after {self.usage.turns} turns. The recorded run took {took}."
            return
        facts = await _perform(self._begin(run), work, self._workflows)
        replies = [each for each in facts if isinstance(each, f.ModelReplied | f.WorkflowAdvanced)]
        if replies and not replies[0].calls and run.script.pass_reply_without_calls():
            # A stop that came while the last reply was being made is ahead of the run's completion.
            stops = [x for x in run.script.outside if isinstance(x.fact, f.StopRequested)]
            facts += [y for x in stops if x.position == run.script.cursor + 1 for y in self._from_outside(run, x)]
        self._commit(run, facts)
        for call in run.state.calls.values():
            if call.child and call.child not in self.runs:
                self._add(self._ledger.row(call.child), run)

    def _hold_children(self, run: PlayedRun, numbers: list[int]) -> list[f.Fact]:
        """Hold the calls whose child run is not in the record, to be answered like any other. The rest are started."""
        facts: list[f.Fact] = []
        for played in (run.calls.played[number] for number in numbers):
            recorded = played.recorded
            if recorded and recorded.child in self._recording.histories:
                self._ledger.child_ids[f.Parent(run=run.row.id, call=played.number)] = recorded.child
            elif recorded and (recorded.has_answer or not recorded.result) and not played.is_answered:
                played.events, played.is_answered = deque(recorded.events), True
            if played.is_answered:
                facts.append(held(run.state.calls[played.number]))
        return facts

    def _from_outside(self, run: PlayedRun, event: Event) -> list[f.Fact]:
        run.script.outside.remove(event)
        run.script.reach(event.position)
        match fact := event.fact:
            case f.StopRequested() | f.RunStuck() | f.MessageReceived(forwarded=True) if run.state.ended:
                return []
            case f.RunForked() if run.state.ended and run.state.driver != "model":
                return []
            case f.RunRetried() if not run.state.stuck:
                return []
            case f.MessageReceived():
                return [fact.model_copy(update={"turns": self._renewed_turns(run), "deadline_at": None})]
            case f.RunForked():
                return [fact.model_copy(update={"deadline_at": None})]
            case f.UndoRequested(write=str(write)):
                return [fact.model_copy(update={"write": now}) for now in self._todays_ids(write)]
        return [fact] if fact else []

    def _renewed_turns(self, run: PlayedRun) -> int | None:
        """Compute the new turn limit, by the current definition, for a message that reopens the run."""
        most, limit = self._runtime.agents[run.row.agent].max_turns, run.state.limits.turns
        if not (most and limit and run.state.ended):
            return None
        with self._ledger.database.read() as connection:
            return max(limit, queries.usage(connection, run.row).turns + most)

    def _todays_ids(self, recorded_id: str) -> list[str]:
        run_id, number = split_call_id(recorded_id)
        played = self.runs[run_id].calls.played.values() if run_id in self.runs else ()
        return [call_id(run_id, x.number) for x in played if x.recorded and x.recorded.asked.call == number][:1]

    def _back_off(self, run: PlayedRun, until: float) -> None:
        if run.state.model_failures > _MODEL_RETRIES:
            failures = (x.fact for x in self._ledger.journal.entries(run.row) if isinstance(x.fact, f.ModelFailed))
            self.gave_up = f"The model failed {run.state.model_failures} times in a row: {[*failures][-1].error}"
            return
        time.sleep(min(max(until - self._ledger.clock.now(), 0), _LONGEST_BACK_OFF))
        self._commit(run, [f.TimerFired()])

    def _begin(self, run: PlayedRun) -> AgentHop:
        with self._ledger.lock(run.row.id) as locked:
            locked.take_lease()
        return AgentHop(self._runtime, locked)

    def _commit(self, run: PlayedRun, facts: list[f.Fact]) -> None:
        with self._ledger.lock(run.row.id) as locked:
            locked.commit(facts, ends_hop=True)
        run.row, run.state = locked.row, locked.state
        self.usage = sum((getattr(each, "usage", Usage()) for each in locked.appended), self.usage)
        halted = run if run.calls.unrecorded else None
        while halted:
            halted.is_halted, halted = True, halted.parent
        self._pass_on(locked)

    def _pass_on(self, committed: RunTransaction) -> None:
        """Deliver signals between runs. A child's end is queued for its position in the parent's record."""
        for item in (each for each in committed.outbox_items if each.kind == outbox.SIGNAL):
            run, fact = self.runs[item.body["to"]], f.KINDS[item.body["kind"]].model_validate(item.body["fact"])
            if isinstance(fact, f.ChildEnded) and fact.call in run.state.calls:
                played = run.calls.played[fact.call]
                events = played.recorded.events if played.recorded else []
                played.events.append(Event(events[-1].position if events else run.script.cursor, fact))
            elif not run.state.ended or isinstance(fact, f.WriteUndone):
                self._commit(run, [fact])
