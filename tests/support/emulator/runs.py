"""An unfinished run: what the engine keeps of it, and what it shows."""

from dataclasses import dataclass, field
from typing import Literal

import inngest

from tests.support.emulator.config import Config
from tests.support.emulator.expressions import Condition

State = Literal["queued", "running", "sleeping", "waiting"]


@dataclass(frozen=True, slots=True)
class ActiveRun:
    """`queued` also covers a run that is held by a throttle or is backing off before a retry."""

    id: str
    function_id: str
    event: inngest.Event
    state: State


@dataclass(eq=False, slots=True)
class Run:
    id: str
    config: Config
    # The event and the memos are kept encoded: each request repeats them, and they never change.
    event: bytes
    # One for each of the function's concurrency limits.
    keys: tuple[str, ...]
    memos: list[bytes] = field(default_factory=list)
    priority: int = 0
    attempt: int = 0
    state: State = "queued"
    cancelled: bool = False
    # The sleep or wait that the run is parked on.
    step_id: str | None = None
    awaited: tuple[str, Condition] | None = None

    def memoize(self, step_id: str, memo: bytes) -> None:
        self.memos.append(b'"%b":%b' % (step_id.encode(), memo))
        self.attempt = 0

    def show(self) -> ActiveRun:
        return ActiveRun(self.id, self.config.id, inngest.Event.model_validate_json(self.event), self.state)
