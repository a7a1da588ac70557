"""Runs user code: threads, the event loop and the process's deadline."""

import asyncio
import concurrent.futures
import inspect
import math
import os
import queue
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from onceward.base.errors import ConfigurationError

_MOST_IDLE = 64

_Jobs = queue.SimpleQueue[Callable[[], Any] | None]


RESERVE = 45
"""Seconds kept back from user code, in which to commit what it did and to answer."""

_deadline = math.inf  # For the whole process, which serves one invocation at a time.


@contextmanager
def cut_off_in(seconds: float) -> Iterator[None]:
    """Set when the platform will stop this process. Lambda gives each invocation a deadline; a server has none."""
    global _deadline
    _deadline = time.monotonic() + seconds
    try:
        yield
    finally:
        _deadline = math.inf


def time_left() -> float:
    return _deadline - time.monotonic()


def time_for_work() -> float:
    return max(time_left() - RESERVE, 0)


class _Pool:
    """Reuses threads, and tracks their work so that a process about to be frozen can wait for it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.busy: dict[object, str] = {}
        self.idle: list[_Jobs] = []

    def serve(self, jobs: _Jobs) -> None:
        stays = True
        while stays and (job := jobs.get()):
            stays = False
            try:
                Context().run(job)
                del job  # So that an idle thread holds no reference to it.
                stays = len(self.idle) < _MOST_IDLE
            finally:
                with self.changed:
                    del self.busy[jobs]
                    self.idle += [jobs] * stays
                    self.changed.notify_all()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def spawn(name: str, function: Callable[..., Any], *args: Any) -> None:
    with _pool.changed:
        if _pool.idle:
            jobs = _pool.idle.pop()
        else:
            jobs = _Jobs()
            # A daemon, because work that hangs must not keep the process from exiting.
            threading.Thread(target=_pool.serve, args=(jobs,), name="onceward-work", daemon=True).start()
        _pool.busy[jobs] = f"onceward-{name}"
    jobs.put(partial(function, *args))


@contextmanager
def waited_for(name: str) -> Iterator[None]:
    """Make `finish` also wait for the calling thread's work inside this block."""
    with _pool.changed:
        _pool.busy[token := object()] = f"onceward-{name}"
    try:
        yield
    finally:
        with _pool.changed:
            _pool.busy.pop(token, None)
            _pool.changed.notify_all()


def finish(seconds: float) -> list[str]:
    """Wait for all spawned work, and for any that it spawns. Returns the names of what is still running."""
    with _pool.changed:
        _pool.changed.wait_for(lambda: not _pool.busy, seconds)
        return list(_pool.busy.values())


def dismiss_idle() -> None:
    with _pool.changed:
        while _pool.idle:
            _pool.idle.pop().put(None)


cancellable: ContextVar[list[concurrent.futures.Future[Any]] | None] = ContextVar("cancellable", default=None)
"""Where `run_sync` lists the futures that it waits for, so that another thread can cancel them."""

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a fork has the object, and not its thread.
_host_loops: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


@types.coroutine
def suspend(request: object = None) -> Generator[object, None, None]:
    """Hands `request` to whatever drives this coroutine."""
    yield request


async def resolved(answer: Any) -> Any:
    """Await `answer` if it is awaitable, first moving the task from its thread to the event loop."""
    if not inspect.isawaitable(answer):
        return answer
    await suspend()
    return await answer


def run_sync(answer: Any) -> Any:
    """`answer`, awaited if it needs to be. There is one event loop, so that async code can share a client."""
    if not inspect.isawaitable(answer):
        return answer
    if asyncio._get_running_loop() is event_loop():
        raise ConfigurationError(
            "Async code made a blocking call that waits for other async code, which would stop both. "
            "Make it with `await asyncio.to_thread(...)`."
        )
    future = asyncio.run_coroutine_threadsafe(_outcome(answer), event_loop())
    if (waiting := cancellable.get()) is not None:
        waiting.append(future)
    value, error = future.result()
    if error:
        raise error
    return value


async def _outcome(answer: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await answer, None
    except (SystemExit, KeyboardInterrupt) as error:  # Either would stop the loop.
        return None, error


@contextmanager
def on_host_loop() -> Iterator[None]:
    """Run async user code on the calling loop for now, since the host's pools and clients belong to it."""
    _host_loops.append(loop := asyncio.get_running_loop())
    try:
        yield
    finally:
        _host_loops.remove(loop)


def refuse_to_block_host(instead: str) -> None:
    if asyncio._get_running_loop() in _host_loops:
        raise ConfigurationError(f"This would block the event loop on which the tools run. Use {instead}.")


def event_loop() -> asyncio.AbstractEventLoop:
    for loop in _host_loops[-1:]:
        return loop
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="onceward-loop", daemon=True).start()
        return _loops[os.getpid()]
