"""Names this process, tells whether another is dead, and kills this one at a deadline."""

import contextlib
import ctypes
import functools
import hashlib
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

import psutil

_ABSOLUTE = 1


def this_process() -> str:
    return _name(os.getpid())


def pid_of(holder: str) -> int:
    return int(holder.split(" ")[1])


def is_local(holder: str) -> bool:
    return holder.startswith(_machine())


def is_dead(holder: str) -> bool:
    """True only for a process of this machine that is certainly gone."""
    if not is_local(holder):
        return False
    try:
        process = psutil.Process(pid_of(holder))
        return process.status() == psutil.STATUS_ZOMBIE or holder != _describe(process)
    except psutil.NoSuchProcess:
        return not _is_hidden(pid_of(holder))
    except (psutil.Error, OSError):
        return False


def _is_hidden(pid: int) -> bool:
    """Whether the process is another user's, which /proc can be mounted to leave out."""
    try:
        if psutil.LINUX:
            os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


@functools.cache
def _name(pid: int) -> str:
    return _describe(psutil.Process(pid))


def _describe(process: psutil.Process) -> str:
    # The start time tells a reused pid apart. On Linux psutil adds the boot time to it, which moves with the clock.
    if psutil.LINUX:
        ticks = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        started = int(ticks) / os.sysconf("SC_CLK_TCK")
    else:
        started = process.create_time()
    return f"{_machine()} {process.pid} {started:.2f}"


@functools.cache
def _machine() -> str:
    """An id of this machine. It includes the pid namespace, since two containers can share a host name."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class _SignalEvent(ctypes.Structure):
    _fields_ = (("value", ctypes.c_void_p), ("signal", ctypes.c_int), ("rest", ctypes.c_int * 13))


def can_arm() -> bool:
    """Whether a watchdog would work. The first process of a container ignores a timer's SIGKILL."""
    return sys.platform == "linux" and os.getpid() != 1


def clock() -> float:
    """A monotonic clock that goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Watchdog:
    def __init__(self, deadline: float) -> None:
        self._timer = ctypes.c_void_p()
        event = _SignalEvent(signal=signal.SIGKILL)
        _call("timer_create", time.CLOCK_BOOTTIME, ctypes.byref(event), ctypes.byref(self._timer))
        self.set(deadline)

    def set(self, deadline: float) -> None:
        """Have the process killed at `deadline`, a time by `clock`."""
        once = (ctypes.c_long * 4)(0, 0, int(deadline), int(deadline % 1 * 1e9))
        _call("timer_settime", self._timer, _ABSOLUTE, once, None)
        self.deadline = deadline

    def cancel(self) -> None:
        _call("timer_delete", self._timer)


def _call(name: str, *args: Any) -> None:
    if getattr(_library(), name)(*args):
        raise OSError(ctypes.get_errno(), f"{name} failed")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("librt.so.1", use_errno=True)
