"""The event loop of one workflow. It has no I/O, threads or clock, so the same results always give the same calls."""

# mypy: disable-error-code="override, assignment"

import asyncio
import contextvars
import sys
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, NoReturn

from onceward.base.errors import ConfigurationError

_cleaning_up = contextvars.ContextVar("cleaning_up", default=False)


def is_cleaning_up() -> bool:
    """The calling code is handling a cancellation, in an `except` or a `finally`, or was started by code that is."""
    error = sys.exception()
    while error and not isinstance(error, asyncio.CancelledError):
        error = error.__context__
    return error is not None or _cleaning_up.get()


class SameThread(Executor):
    """For a library that hands plain functions to an executor: a workflow's loop calls them at once."""


class WorkflowLoop(asyncio.AbstractEventLoop):
    """Enough of a loop for tasks, `gather`, `TaskGroup`, locks and timeouts. `start_timer` makes a recorded wait."""

    def __init__(self, start_timer: Callable[[float], asyncio.Future[Any]]) -> None:
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Those that are not done, in the order of their creation."""
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}
        self._time = 0.0
        self._running = False

    def run_until_idle(self) -> None:
        self._running = True
        asyncio._set_running_loop(self)
        try:
            while self._ready:
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
            self._running = False

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self._time + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        def fire(timer: asyncio.Future[Any]) -> None:
            del self._timers[id(handle)]
            if not timer.cancelled() and timer.exception() is None:
                self._time = max(self._time, when)
                self._ready.append(handle)
            elif not handle.cancelled():  # The run was stopped, and nothing else would wake whoever set it.
                task.cancel() if task else handle.cancel()

        handle, task = asyncio.TimerHandle(when, callback, args, self, context), asyncio.current_task(self)
        timer = self._timers[id(handle)] = self._start_timer(round(max(when - self._time, 0), 6))
        timer.add_done_callback(fire)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def time(self) -> float:
        """It moves only when a timer fires."""
        return self._time

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        context = options.pop("context", None) or contextvars.copy_context()
        if is_cleaning_up():
            (context := context.copy()).run(_cleaning_up.set, True)
        task = asyncio.Task(coro, loop=self, context=context, name=options.get("name"))
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        if not isinstance(executor, SameThread):
            self._refuse()
        (future := self.create_future()).set_result(func(*args))
        return future

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self._running

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """It hears of tasks that were dropped with a process's copy of the workflow, which is no fault."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ConfigurationError(
            "A workflow's own code cannot use the network, a process or a thread, since it is run again after a "
            "restart. Put that in a tool, and use flow.call."
        )

    call_soon_threadsafe = getaddrinfo = create_connection = create_unix_connection = _refuse
    sock_connect = add_reader = add_writer = subprocess_exec = subprocess_shell = _refuse
