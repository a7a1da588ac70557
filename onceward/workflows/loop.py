"""The event loop of one workflow. It has no I/O, threads or clock, so the same results always give the same calls."""

# mypy: disable-error-code="override, assignment"

import asyncio
import contextvars
import itertools
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, NoReturn

from onceward.base.errors import ConfigurationError

_cleaning_up = contextvars.ContextVar("cleaning_up", default=False)


class _InOrder:
    """Hashed by its number and not its address, so that the sets of `asyncio.wait` have one order in every process."""

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


class _Task(_InOrder, asyncio.Task[Any]):
    pass


class Future(_InOrder, asyncio.Future[Any]):
    on_cancel: Callable[[], None] | None = None
    """Called at once, before the code that cancelled it can ask for anything else."""

    def cancel(self, msg: Any = None) -> bool:
        if (cancelled := super().cancel(msg)) and self.on_cancel:
            self.on_cancel()
        return cancelled


class SameThread(Executor):
    """For a library that hands plain functions to an executor: a workflow's loop calls them at once."""


class WorkflowLoop(asyncio.AbstractEventLoop):
    """Enough of a loop for tasks, `gather`, `TaskGroup`, locks and timeouts. `start_timer` makes a recorded wait."""

    def __init__(self, start_timer: Callable[[float], asyncio.Future[Any]]) -> None:
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """The tasks that are not done, in the order of their creation."""
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}
        self._time = 0.0
        self._running = False
        self._numbers = itertools.count()
        self.is_stopped = False
        self.abandoned = threading.Event()
        """Set when nobody waits for the code any more, so that code which never waits gives up its thread."""

    def is_cleaning_up(self) -> bool:
        """Whether the calling code handles the run's stop in an `except` or `finally`, or was started by such code."""
        found, error = False, sys.exception()
        while error:
            if isinstance(error, asyncio.CancelledError):
                # A CancelledError that was being handled before the stop, such as a timeout's, does not count.
                found |= vars(error).setdefault("_is_of_stop", self.is_stopped)
            error = error.__context__
        return found or _cleaning_up.get()

    def cancel_tasks(self, why: str | None = None) -> None:
        """Cancel each task once. Parents cancel their children, whose clean-up a second cancel would cut short."""
        for task in list(self.tasks):
            if not task.cancelling():
                task.cancel(why)
                self.run_until_idle()

    def run_until_idle(self) -> None:
        self._running = True
        asyncio._set_running_loop(self)
        try:
            while self._ready and not self.abandoned.is_set():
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
            if not timer.cancelled() and timer.result().status == "done":
                self._time = max(self._time, when)
                self._ready.append(handle)

        handle = asyncio.TimerHandle(when, callback, args, self, context)
        timer = self._timers[id(handle)] = self._start_timer(round(max(when - self._time, 0), 6))
        timer.add_done_callback(fire)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def time(self) -> float:
        """The loop's clock, which moves only when a timer fires."""
        return self._time

    def create_future(self) -> Future:
        return Future(next(self._numbers), loop=self)

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        if _is_from_as_completed():
            coro.close()
            raise ConfigurationError(
                "asyncio.as_completed starts coroutines in no fixed order, which a replay could not repeat. "
                "Give it tasks: [asyncio.create_task(each) for each in ...]."
            )
        context = options.pop("context", None) or contextvars.copy_context()
        if self.is_cleaning_up():
            (context := context.copy()).run(_cleaning_up.set, True)
        task = _Task(next(self._numbers), coro, loop=self, context=context, name=options.get("name"))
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
        """Ignore reports of tasks that were dropped with a process's copy of the workflow, which is no fault."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ConfigurationError(
            "A workflow's own code cannot use the network, a process or a thread, since it is run again after a "
            "restart. Put that in a tool, and use flow.call."
        )

    call_soon_threadsafe = getaddrinfo = create_connection = create_unix_connection = _refuse
    sock_connect = add_reader = add_writer = subprocess_exec = subprocess_shell = _refuse


def _is_from_as_completed() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
    callers = itertools.takewhile(lambda frame: frame.f_globals["__name__"] == "asyncio.tasks", frames)
    return any("completed" in frame.f_code.co_qualname.lower() for frame in callers)
