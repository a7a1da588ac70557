"""Calls whose result comes later, while the run waits and uses no compute."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from onceward.base.errors import ConfigurationError
from onceward.base.names import check_name
from onceward.base.units import Duration, seconds, spoken
from onceward.definitions.effects import Read, ToolError
from onceward.definitions.tool import tool


@dataclass(frozen=True)
class Pending:
    """Returned by a tool whose work outlasts a step. Hand the result in with `run.complete(ctx.call_id, ...)`.

    Past `timeout`, a read fails and a write has an unknown outcome.
    """

    note: str = ""
    timeout: Duration | None = "7d"
    hold: ClassVar[Literal["callback", "input", "sleep", "timer", "signal"]] = "callback"

    def __post_init__(self) -> None:
        if not isinstance(self.note, str):
            raise ConfigurationError("Pending's note must be text.")
        if self.timeout is not None:
            seconds(self.timeout, "Pending's timeout")


class _Question(Pending):
    hold = "input"


class _Sleep(Pending):
    hold = "sleep"


class _Timer(Pending):
    hold = "timer"


class _Signal(Pending):
    hold = "signal"


@tool(effect=Read())
def ask_person(question: str) -> Pending:
    """Ask the person in charge a question, and wait for the answer. That may take days.

    Args:
        question: Self-contained: the person may not have read this conversation.
    """
    return _Question(question, timeout=None)


@tool(effect=Read())
def sleep(duration: str | float) -> Pending:
    """Wait before your next turn. Other calls of this turn do not wait. A person's message ends the wait early.

    Args:
        duration: Such as "90s", "15m", "1h30m" or "3d".
    """
    try:
        return _Sleep(f"Sleeping for {duration}.", timeout=seconds(duration))
    except ConfigurationError as error:
        raise ToolError(str(error)) from None


@tool(effect=Read())
def wait_for_signal(name: str, timeout: str | float | None = None) -> Pending:
    """Wait for a signal from another system, and get its value. One that has come already is returned at once.

    Args:
        name: The signal's name.
        timeout: Such as "15m" or "3d". Default: no limit.
    """
    try:
        return _Signal(check_name("a signal", name), timeout)
    except ConfigurationError as error:
        raise ToolError(str(error)) from None


@tool(effect=Read())
def wait_for_time(duration: float) -> Pending:
    """A workflow's timer, in seconds. Unlike `sleep`, no message cuts it short."""
    return _Timer(spoken(duration), timeout=duration)
