"""An app in this process, with hooks on what passes between it and its engine."""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import inngest
import pytest

from onceward import Agent, Approval, Keyed
from onceward.models import FunctionModel, call, reply
from tests.support.loopback import eventually
from tests.support.scale import PATIENCE

_lost = itertools.count(1)
HOUR = 3600
label_in_progress = ContextVar("label_in_progress")
on_every_engine = pytest.mark.parametrize("lab", ["local", "emulator", "inngest"], indirect=True)


class Step(NamedTuple):
    """One execution of a step of the run function."""

    run: str
    segment: int
    owner: str
    label: str
    output: Any


class LocalRequest(NamedTuple):
    name: str
    data: dict
    arrive: Callable[[], None]


def payer(bank, *, name="payer", gated=False, expires="7d", **options):
    """Pays the invoices of its input, one a turn."""

    def plan(turn):
        unpaid = turn.input[turn.number :]
        return reply(call("pay", invoice=unpaid[0])) if unpaid else reply("Done")

    pay = bank.tool(effect=Keyed(ttl="30d"), approval=Approval("finance", expires=expires) if gated else None)
    return Agent(name, model=FunctionModel(plan), tools=[pay], max_turns=None, **options)


def paid(bank):
    return sorted(invoice for invoice, _ in bank.payments)


class Lab:
    """No sweep finds anything to do, and no lease ends, until the test lets time pass."""

    def __init__(self, site):
        os.environ.update(ONCEWARD_GRACE="5m", ONCEWARD_LEASE="1d", ONCEWARD_SUMMARIES="true")
        self.site, self.server = site, site.server
        self.is_local = not (site.server or site.emulated)
        self.steps = []
        self.events = []
        self.before_step = lambda label, again: None
        """Called before a step's work. `again()` executes the very same step."""
        self.after_step = lambda step: None
        """Called once a step's work is committed, before the engine has the answer. To raise is to lose it."""
        self.loses = lambda event: False

    def deploy(self, *agents, **options):
        self.app = self.site.deploy(*agents, **options)
        self._services = self.app._services
        if self.is_local:
            self._tap_local_engine()
            return self.app
        for method, label in (("claim_and_hop", None), ("resume", "inbox"), ("hop", None)):
            self._tap_step(method, label)
        self._send = self._services.client.send_sync
        self._services.client.send_sync = self._tapped_send
        return self.app

    def start(self, agent, *invoices):
        return self.deploy(agent).start(agent, list(invoices))

    def shorten_segments(self, length):
        self._services.steps._length = length

    def sweep_after(self, seconds):
        """Move the ledger's clock on, and sweep as an outside scheduler would."""
        self._services.ledger.database.skew += seconds
        if self.site.emulator:
            self.site.emulator.wake()
        self.app.sweep()

    def send(self, *events):
        if self.is_local:
            for event in events:
                event.arrive()
        else:
            self._send([inngest.Event(name=event.name, data=event.data) for event in events])

    def segment_events(self):
        return [event for event in self.events if "segment" in event.data]

    def unfinished(self):
        """The ids of the agents' runs that the engine still has."""
        if self.is_local:
            return [key for key in list(self._services.local._jobs) if isinstance(key, str)]
        if self.server:
            runs = (run for run in self.server.runs(self.site.name) if run.status in ("QUEUED", "RUNNING"))
            return [run.id for run in runs if "-agent-" in run.function]
        return [run.id for run in self.site.emulator.active() if "-agent-" in run.function_id]

    def parked(self, run):
        """Wait until the engine holds the run's wait, and return the step that asked for it."""

        def asked():
            step = next((step for step in reversed(self.steps) if step.run == run.id), None)
            return step and step.output["next"] == "wait" and self._is_waiting(step) and step

        return until(asked)

    def cancel(self, owner):
        """As from the dashboard."""
        (self.server or self.site.emulator).cancel(owner)

    def invoke(self, agent, **data):
        """As from the dashboard."""
        (self.server or self.site.emulator).invoke(f"{self.site.name}-agent-{agent}", data)

    def failures(self):
        """The messages of the runs that the engine shows as failed."""
        if self.server:
            failed = (run for run in self.server.runs(self.site.name) if run.status == "FAILED")
            return [message for run in failed if (message := self.server.error(run.id))]
        return [message for _, message in self.site.emulator.failures]

    def executions(self):
        """Runs and steps, as Inngest Cloud bills them, once there will be no more."""
        if self.server:
            until(lambda: all(run.status not in ("QUEUED", "RUNNING") for run in self.server.runs(self.site.name)))
            runs = [run for run in self.server.runs(self.site.name) if not run.function.endswith("-sweep")]
            return sum(1 + len(self.server.steps(run.id)) for run in runs)
        until(lambda: not self.site.emulator.active())
        return sum(self.site.emulator.executions.values())

    def rerun(self, step):
        """As from the dashboard: the function runs again on the same event."""
        if self.server:
            self.server.rerun(step.owner)
        else:
            self.send(next(event for event in self.segment_events() if event.data["segment"] == step.segment))

    def _is_waiting(self, step):
        if self.is_local:
            return not self._services.local.holds(step.run)
        if self.server:
            return any(shown.label == step.output["label"] for shown in self.server.steps(step.owner))
        return any(run.id == step.owner and run.state == "waiting" for run in self.site.emulator.active())

    def _tap_step(self, method, fixed_label):
        execute = getattr(self._services.steps, method)

        def tapped(step, *args):
            label = fixed_label or (args[0] if args else step.segment.first or "claim")
            label_in_progress.set(label)
            self.before_step(label, lambda: execute(step, *args))
            seen = Step(step.segment.run, step.segment.number, step.owner, label, execute(step, *args))
            self.steps.append(seen)
            self.after_step(seen)
            return seen.output

        setattr(self._services.steps, method, tapped)

    def _tap_local_engine(self):
        """It has no events, so its requests stand in for them; and a step is all the hops under one lease."""
        steps, engine = self._services.steps, self._services.local
        hops, start = steps.hops, engine.start

        async def tapped_hops(step, label, goes_on):
            seen = Step(step.segment.run, step.segment.number, step.owner, label, await hops(step, label, goes_on))
            self.steps.append(seen)
            self.after_step(seen)
            return seen.output

        def request(name, run, **data):
            self.events.append(event := LocalRequest(name, {"run": run.id, **data}, lambda: start([run])))
            with suppress(ConnectionError):  # No request to an engine raises.
                if not self.loses(event):
                    event.arrive()

        steps.hops = tapped_hops
        engine.start = lambda runs: [request("start", run, segment=run.segment + 1) for run in runs]
        engine.wake = lambda run: request("wake", run)

    def _tapped_send(self, events, **options):
        self.events += events
        arriving = [event for event in events if not self.loses(event)]
        ids = iter(self._send(arriving, **options) if arriving else [])
        return [next(ids) if any(event is each for each in arriving) else _lost_id() for event in events]


def _lost_id():
    """An event's id that the engine has never seen."""
    return f"{next(_lost):026}"


def until(predicate):
    __tracebackhide__ = True
    return eventually(predicate, PATIENCE)


def ended(*runs):
    """The runs' statuses, once a worker has recorded that each is over."""
    for run in runs:
        until(lambda run=run: run.status not in ("running", "waiting") and not run.describe()["unread"])
    return [run.status for run in runs]
