"""Starts a local sandbox's process, sends it the files, and collects its output within the limits."""

import os
import selectors
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from mmap import PAGESIZE
from typing import Any

from onceward.definitions.files import MAX_FILES
from onceward.sandbox.backend import Output, SandboxJob, Stop
from onceward.sandbox.workspace import pack

Process = subprocess.Popen[bytes]
_TICK = 0.025


@contextmanager
def start_process(command: list[str], **options: Any) -> Iterator[Process]:
    """Start a process in its own session, so that Ctrl-C on the worker's terminal is not taken for the code's exit."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def disk_size(job: SandboxJob) -> int:
    """Size the tmpfs, allowing for whole pages. Any excess over the limit is caught when the files are saved."""
    files = len(job.files.list()) + min(MAX_FILES, job.limits.workspace // PAGESIZE)
    return job.limits.workspace + PAGESIZE * (files + 1)


def send_files(process: Process, job: SandboxJob) -> None:
    """Stream the workspace to the process. A broken pipe is ignored: the caller reads the cause from the process."""
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        for chunk in pack(job.files):
            if job.interrupted.is_set():
                return
            rest = memoryview(chunk)
            while rest:
                rest = rest[os.write(process.stdin.fileno(), rest) :]


def collect_output(
    process: Process, job: SandboxJob, exceeded_limit: Callable[[], Stop | None]
) -> tuple[Output, Output, Stop | None]:
    """Collect the output until the process ends or must be stopped, which is left to the caller."""
    assert process.stdout
    assert process.stderr
    stdout, stderr = Output(), Output()
    next_check = time.monotonic() + _TICK
    deadline = time.monotonic() + job.limits.seconds
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map() or process.poll() is None:
            for key, _ in selector.select(_TICK if selector.get_map() else 0.002):
                if chunk := os.read(key.fd, 2**16):
                    key.data.add(chunk)
                else:
                    selector.unregister(key.fileobj)
            if job.interrupted.is_set():
                return stdout, stderr, "interrupted"
            if stdout.size + stderr.size > job.limits.output:
                return stdout, stderr, "output"
            if time.monotonic() > deadline:
                return stdout, stderr, "time"
            if time.monotonic() > next_check:
                if stop := exceeded_limit():
                    return stdout, stderr, stop
                next_check = time.monotonic() + _TICK
    return stdout, stderr, None


def startup_error(process: Process) -> str:
    """Why a process that has not run any of the code gave up."""
    assert process.stderr
    return process.stderr.read(2000).decode("utf-8", "replace").strip() or "it gave no reason"
