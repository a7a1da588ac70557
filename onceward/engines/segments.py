"""A segment is one Inngest run's share of an Onceward run."""

import re
from dataclasses import dataclass, replace
from typing import Any

from onceward.base.errors import LedgerError
from onceward.ledger.rows import RunRow, load_state
from onceward.state.decide import Wait, Work, decide
from onceward.state.run import State


@dataclass(frozen=True)
class Segment:
    """A segment, as its event describes it."""

    run: str
    agent: str
    tenant: str
    number: int
    seq: int
    """The run's last fact when this was sent. A takeover is void once the run has moved."""
    first: str | None = None
    """The label of the hop that was then next."""
    priority: int = 0
    parent: str | None = None

    @classmethod
    def after(cls, run: RunRow) -> "Segment":
        return cls(run.id, run.agent, run.tenant, run.segment + 1, run.seq)

    @classmethod
    def offered(cls, run: RunRow) -> "Segment":
        """The next segment, with what Inngest needs to queue it and to show it."""
        state = readable_state(run)
        work = decide(state)
        first = None if run.unread or isinstance(work, Wait) else label_of(run, work)
        return replace(cls.after(run), first=first, priority=state.priority, parent=run.parent_id)

    @classmethod
    def read(cls, data: Any) -> "Segment":
        named = cls(data["run"], data["agent"], data["tenant"], int(data["segment"]), int(data["seq"]))
        return replace(named, first=data.get("first"), parent=data.get("parent"))


def readable_state(run: RunRow) -> State:
    """The checkpoint, or an empty state if it is damaged. The run is still queued, and its step reports the fault."""
    try:
        return load_state(run.checkpoint)
    except LedgerError:
        return State()


def label_of(run: RunRow, work: Work) -> str:
    return f"{run.hops + 1} {printable(work.name)}"


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)
