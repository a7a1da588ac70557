"""Runs the calls of Modal's client under a deadline."""

import asyncio
import threading
import time
from collections.abc import Awaitable
from typing import TypeVar

from onceward.base.errors import OncewardError
from onceward.base.redaction import explain

T = TypeVar("T")
_TICK = 0.025


class CallFailedError(OncewardError):
    """A call to Modal failed. Its cause is what the client raised."""


class DeadlineError(CallFailedError):
    """The deadline passed."""


class CancelledCallError(OncewardError):
    """The tool call was cancelled."""


class DeadlineRunner:
    """Modal's client retries some calls without end, so each is made under a deadline, and can be cancelled."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.set_deadline(0)

    def set_deadline(self, seconds: float, unless: threading.Event | None = None) -> None:
        """Set one deadline for all the calls that follow."""
        self._deadline, self._interrupted = time.monotonic() + seconds, unless or threading.Event()

    def __call__(self, call: Awaitable[T]) -> T:
        return self._runner.run(self._await(call))

    def close(self) -> None:
        self._runner.close()

    async def _await(self, call: Awaitable[T]) -> T:
        task = asyncio.ensure_future(call)
        while not task.done():
            if self._interrupted.is_set() or time.monotonic() > self._deadline:
                task.cancel()
                await asyncio.wait([task], timeout=1)
                raise (
                    CancelledCallError if self._interrupted.is_set() else DeadlineError("Modal did not answer in time.")
                )
            await asyncio.wait([task], timeout=_TICK)
        try:
            return task.result()
        except Exception as error:  # Besides its own errors, the client lets those of gRPC and sockets through.
            raise CallFailedError(explain(error)) from error
