"""The run row, and the public ids of runs, calls and approvals."""

import base64
import re
import secrets
from dataclasses import dataclass
from typing import Any, cast

from pydantic import TypeAdapter

from onceward.base.errors import LedgerError, NotFoundError
from onceward.base.serialization import decode, encode
from onceward.ledger.processes import is_dead
from onceward.ledger.schema import FORMAT
from onceward.state.decide import Reason, Status
from onceward.state.run import State

_STEM = "[a-z2-7]{16}"

_checkpoint = TypeAdapter(State)


def new_run_id() -> str:
    return "run_" + base64.b32encode(secrets.token_bytes(10)).decode().lower()


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(f"run_{_STEM}", text) is not None


def call_id(run_id: str, number: int) -> str:
    """A call's id. It contains its run's id, as an approval's does, so one id is all that a person needs."""
    return f"call_{run_id[4:]}_{number}"


def approval_id(run_id: str, number: int) -> str:
    return f"apr_{run_id[4:]}_{number}"


def split_call_id(text: str) -> tuple[str, int]:
    return _split("call", text, "a call", "`onceward show RUN` lists a run's calls.")


def split_approval_id(text: str) -> tuple[str, int]:
    return _split("apr", text, "an approval", "`onceward approvals` lists the open ones.")


def _split(prefix: str, text: str, what: str, hint: str) -> tuple[str, int]:
    if not isinstance(text, str) or not (found := re.fullmatch(rf"{prefix}_({_STEM})_([0-9]{{1,9}})", text)):
        raise NotFoundError(f"{text!r:.80} is not the id of {what}; those start with '{prefix}_'.", hint=hint)
    return f"run_{found[1]}", int(found[2])


@dataclass(frozen=True)
class Timeouts:
    """How long things may take before the ledger assumes that they were lost. In seconds."""

    lease: float
    grace: float
    """For an event to arrive."""
    patience: float
    """For the engine to start the next step."""
    one_machine: bool
    """Every worker is a local process, so a dead one's lease need not be waited out."""
    watchdog: float | None = None
    """For a worker that is sending a write without a key to renew its watchdog, before it is killed."""


@dataclass(kw_only=True)
class RunRow:
    id: str
    tenant: str
    agent: str
    key_digest: str | None = None
    input_digest: str
    family: str
    """The runs within which an identical write is sent once: a run, its descendants, and their forks."""
    parent_id: str | None = None
    root_id: str
    path: str
    """The ids from the root down to this run, joined by slashes."""
    origin_id: str | None = None
    origin_seq: int = 0
    """A fork's facts up to here are its origin's."""
    format: int = FORMAT
    created_at: float = 0
    updated_at: float = 0
    status: Status = "running"
    """The status that the run will have once a worker has read the inbox."""
    waiting_for: str = ""
    needs_person: bool = False
    """It needs a person for something other than an approval. Approvals have an index of their own."""
    seq: int = 0
    head: bytes = b""
    checkpoint: bytes = b"{}"
    hops: int = 0
    starts: int = 0
    """How often the next hop has started without committing."""
    unread: int = 0
    segment: int = 0
    owner: str | None = None
    """The Inngest run that holds the segment; None once that has returned."""
    claimed_at: float | None = None
    lease: str | None = None
    lease_holder: str | None = None
    lease_until: float | None = None
    due_at: float | None = None
    """When the sweep steps in. None if only a signal can move the run."""
    offers: int = 0
    # Copies from the checkpoint, so that a tree's spending is one query.
    limits: str = "{}"
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    dollars: float | None = 0
    erased_at: float | None = None
    needs_indexing: bool = True
    """It has changed since the index last read it, or a worker is at it."""

    @property
    def is_in_scope(self) -> bool:
        """Whether its family is a scope of outside calls, and not a run."""
        return not is_run_id(self.family)

    @classmethod
    def first(cls, run_id: str, tenant: str, agent: str, **columns: Any) -> "RunRow":
        """The row of a run that is the first of its family."""
        return cls(id=run_id, tenant=tenant, agent=agent, family=run_id, root_id=run_id, path=run_id, **columns)

    def set_parent(self, parent: "RunRow") -> None:
        self.family, self.parent_id, self.root_id = parent.family, parent.id, parent.root_id
        self.path = f"{parent.path}/{self.id}"

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return cast(tuple[Reason, ...], tuple(self.waiting_for.split()))

    def is_leased(self, now: float, timeouts: Timeouts) -> bool:
        if self.lease_holder is None or self.lease_until is None or self.lease_until <= now:
            return False
        return not (timeouts.one_machine and is_dead(self.lease_holder))


def read_row(values: Any) -> RunRow:
    """Make a RunRow from a result row whose first columns are the table's."""
    row = object.__new__(RunRow)
    vars(row).update(zip(RunRow.__dataclass_fields__, values, strict=False))
    row.needs_person, row.needs_indexing = bool(row.needs_person), bool(row.needs_indexing)
    return row


def dump_state(state: State) -> bytes:
    return encode(_checkpoint.dump_python(state, exclude_defaults=True))


def load_state(checkpoint: bytes) -> State:
    try:
        return _checkpoint.validate_python(decode(checkpoint))
    except (ValueError, AttributeError):
        raise LedgerError("A run's checkpoint is damaged. `onceward verify --repair` rebuilds it.") from None
