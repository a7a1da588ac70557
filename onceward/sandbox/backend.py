"""The interface between the sandbox's tools and whatever isolates the code."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Literal

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.definitions.files import MAX_FILES, Files

Stop = Literal["time", "memory", "cpu", "processes", "output", "workspace", "files", "interrupted"]
MAX_ENTRIES = 2 * MAX_FILES
"""The most files, folders and other entries that a workspace may hold."""
TIME_TO_MOVE = 300
"""Seconds, beyond the code's own, for the files to go in and come back."""
ENVIRONMENT = {
    "HOME": "/tmp",
    "USER": "sandbox",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}
_KEPT = 8000


class SandboxLostError(OncewardError):
    """The code may have run, but the sandbox went away before its files were back."""


class LimitError(OncewardError):
    """The files that came back are too many or too large."""

    def __init__(self, limit: Stop) -> None:
        super().__init__(limit)
        self.limit = limit


@dataclass(frozen=True, kw_only=True)
class SandboxLimits:
    """The limits for all of a call's processes together. Sizes are in bytes."""

    seconds: float
    memory: int
    cpus: float
    processes: int
    output: int
    workspace: int


@dataclass(frozen=True, kw_only=True)
class SandboxJob:
    command: tuple[str, ...]
    """`python -c ...` or `sh -c ...`, found on PATH. It starts in /workspace, with nothing on standard input."""
    limits: SandboxLimits
    hosts: tuple[str, ...]
    """All that the code may reach. With none it has no network."""
    packages: tuple[str, ...]
    """Requirements, as pip takes them."""
    run_id: str
    call_id: str
    files: Files
    """Only to be read: `workspace.pack(job.files)` is what /workspace starts with."""
    interrupted: threading.Event
    """Once set, the sandbox must end promptly."""


class Output:
    """One stream, of which only the two ends are held."""

    def __init__(self) -> None:
        self.size = 0
        self.head = self.tail = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = _KEPT - len(self.head)
        self.head += chunk[:room]
        self.tail = (self.tail + chunk[room:])[-_KEPT:]


@dataclass(frozen=True)
class WorkspaceEntry:
    """Something that the code left in the workspace. Its name is not checked yet."""

    name: str
    size: int = 0
    executable: bool = False
    open: Callable[[], IO[bytes]] | None = None
    """Only a regular file has content. Several may be read at once, on different threads."""
    kind: str = "file"


@dataclass(frozen=True, kw_only=True)
class SandboxOutcome:
    stdout: Output
    stderr: Output
    exit_code: int | None
    """None if it was stopped."""
    stopped: Stop | None = None
    files: Iterable[WorkspaceEntry] | None = None
    """The whole workspace afterwards; from a remote back end, `workspace.unpack(chunks, job.limits)`.

    Not read if the code was stopped. Otherwise None means that the files were lost.
    """


def interrupted_before_start() -> SandboxOutcome:
    return SandboxOutcome(stdout=Output(), stderr=Output(), exit_code=None, stopped="interrupted")


class Backend(ABC):
    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        """Raises ConfigurationError for what it could never honour. Called on declaration, so it does no I/O."""
        return

    @abstractmethod
    def run(self, job: SandboxJob) -> AbstractContextManager[SandboxOutcome]:
        """Run the job in a new sandbox. The outcome's files are read inside the block; after it, nothing is left.

        Raises ConfigurationError or ToolError only if the code never started, and SandboxLostError if it may have.
        """

    def end_orphans(self, orphaned: Callable[[str, str], bool]) -> None:
        """End the sandboxes that outlived a killed worker: those for which `orphaned(run_id, call_id)`."""
        return


def refuse_hosts(backend: str, hosts: tuple[str, ...]) -> None:
    if hosts:
        raise ConfigurationError(
            f"{backend} cannot limit the network to certain hosts, and will not open all of it. "
            "Use Sandbox(Modal(), hosts=...) or ONCEWARD_SANDBOX=modal, "
            "or fetch with a tool of your own into ctx.files."
        )
