"""The sandbox and its tools, on the configured backend."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from onceward.base.errors import ConfigurationError
from onceward.base.names import check_count
from onceward.base.units import Duration, Size, positive_seconds, size_in_bytes, spoken, spoken_size
from onceward.definitions.approval import Approval
from onceward.definitions.context import Context
from onceward.definitions.effects import Read, ToolError
from onceward.definitions.files import MAX_WORKSPACE_BYTES, MOUNT
from onceward.definitions.tool import AnyTool, Tool
from onceward.definitions.toolbox import SetupError
from onceward.sandbox.backend import (
    TIME_TO_MOVE,
    Backend,
    LimitError,
    SandboxJob,
    SandboxLimits,
    SandboxLostError,
    SandboxOutcome,
    refuse_hosts,
)
from onceward.sandbox.bubblewrap import Bubblewrap
from onceward.sandbox.docker import Docker
from onceward.sandbox.modal import Modal
from onceward.sandbox.workspace import Changes, FileTools, report, save

_LONGEST_CODE = 100_000  # It travels as one argument, which Linux caps at 128 kB.
_HOST = r"(\*\.)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?"
_REQUIREMENT = r"[A-Za-z0-9][\w.\[\],<>=!~*+ -]*"


class LocalBackend(Backend):
    """The default: the first of this machine's back ends that starts. Never a bare subprocess."""

    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        refuse_hosts("A local sandbox", hosts)

    @contextmanager
    def run(self, job: SandboxJob) -> Iterator[SandboxOutcome]:
        reasons = []
        with ExitStack() as stack:
            for backend in (Bubblewrap(), Docker()):
                try:
                    outcome = stack.enter_context(backend.run(job))
                except ConfigurationError as error:  # Raised only before any code has run.
                    reasons.append(str(error))
                else:
                    yield outcome
                    return
        raise ConfigurationError(
            f"No sandbox can run this code here, so it was not run. {' '.join(reasons)} "
            "Mend one of these, or use Sandbox(Modal())."
        )


_BACKENDS: dict[str, Callable[[], Backend]] = {
    "local": LocalBackend,
    "bubblewrap": Bubblewrap,
    "docker": Docker,
    "modal": Modal,
}


@dataclass(frozen=True)
class ConfiguredBackend(Backend):
    """The back end that ONCEWARD_SANDBOX names, so that moving to production is a change of settings.

    The setting is read at each use, since `.env` is loaded after a sandbox is declared. All instances are equal.
    """

    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        _configured().check(hosts, packages)

    def run(self, job: SandboxJob) -> AbstractContextManager[SandboxOutcome]:
        self.check(job.hosts, job.packages)
        return _configured().run(job)

    def end_orphans(self, orphaned: Callable[[str, str], bool]) -> None:
        _configured().end_orphans(orphaned)


def _configured() -> Backend:
    name = os.environ.get("ONCEWARD_SANDBOX", "").strip() or "local"
    if name.lower() not in _BACKENDS:
        raise ConfigurationError(f"ONCEWARD_SANDBOX is {name!r:.80}. Use one of {', '.join(_BACKENDS)}.")
    return _BACKENDS[name.lower()]()


class Sandbox:
    """Runs an agent's code in a sandbox that exists for one call, on files that last as long as the run.

        Agent("analyst", model=..., tools=Sandbox(timeout="2m").tools)

    Args:
        backend: What isolates the code. By default what ONCEWARD_SANDBOX names, or bubblewrap, or else Docker.
        packages: What Python must be able to import, as pip takes them.
        hosts: All that the code may reach. With any, running code counts as a write.
        approval: Who must agree before code runs.
    """

    def __init__(
        self,
        backend: Backend | None = None,
        *,
        packages: Sequence[str] = (),
        hosts: Sequence[str] = (),
        approval: Approval | Sequence[Approval] | None = None,
        timeout: Duration = "60s",
        memory: Size = "1GiB",
        cpus: float = 1,
        max_processes: int = 128,
        max_output: Size = "10MiB",
        max_workspace: Size = "512MiB",
    ) -> None:
        if not isinstance(backend, Backend | None):
            raise ConfigurationError(f"Sandbox's backend is {backend!r}. Use Bubblewrap(), Docker() or Modal().")
        if type(cpus) not in (int, float) or not 0 < cpus <= 1024:
            raise ConfigurationError(f"Sandbox's cpus is {cpus!r}. Give a number of cores, such as 1 or 0.5.")
        check_count("Sandbox's max_processes", max_processes, least=4)
        self._backend = backend or ConfiguredBackend()
        self._hosts = _listed("hosts", hosts, _HOST, "api.example.com")
        self._packages = _listed("packages", packages, _REQUIREMENT, "pandas>=2")
        self._limits = SandboxLimits(
            seconds=positive_seconds(timeout, "Sandbox's timeout"),
            memory=size_in_bytes(memory, "Sandbox's memory", least=2**25),
            cpus=cpus,
            processes=max_processes,
            output=size_in_bytes(max_output, "Sandbox's max_output"),
            workspace=size_in_bytes(max_workspace, "Sandbox's max_workspace"),
        )
        if self._limits.workspace > MAX_WORKSPACE_BYTES:
            raise ConfigurationError(f"Sandbox's max_workspace can be at most {spoken_size(MAX_WORKSPACE_BYTES)}.")
        if backend:  # Otherwise the app checks, once it has loaded the settings.
            self._check()
        self.tools: list[AnyTool] = [*self._code_tools(approval), *self._file_tools()]
        for each in self.tools:
            each.ordered = True

    def _check(self) -> None:
        self._backend.check(self._hosts, self._packages)

    def _code_tools(self, approval: Approval | Sequence[Approval] | None) -> list[AnyTool]:
        def run_python(ctx: Context, code: str) -> dict[str, Any]:
            return self._run(ctx, "python", code)

        def run_shell(ctx: Context, command: str) -> dict[str, Any]:
            return self._run(ctx, "sh", command)

        terms = (
            f"Each call gets a new sandbox: only regular files in {MOUNT}, the working directory, are there for the "
            f"next. It has {spoken(self._limits.seconds)}, {spoken_size(self._limits.memory)} of memory and "
            + (f"can reach only {', '.join(self._hosts)}." if self._hosts else "no network.")
            + (f" Python has {', '.join(self._packages)}." if self._packages else "")
        )
        options: dict[str, Any] = {
            # Code that reaches a host may change the world, and nobody can say how: it is never run again blindly.
            "effect": None if self._hosts else Read(),
            "repeatable": bool(self._hosts),
            "approval": approval,
            "timeout": self._limits.seconds + TIME_TO_MOVE,
        }
        return [
            CodeTool(
                self, run_python, description=f"Run a Python script. Print what you want to see. {terms}", **options
            ),
            CodeTool(self, run_shell, description=f"Run a command in sh. {terms}", **options),
        ]

    def _file_tools(self) -> list[AnyTool]:
        tools = FileTools(self._limits)
        return [
            Tool(tools.read_file, effect=Read()),
            Tool(tools.write_file, effect=Read()),
            Tool(tools.list_files, effect=Read()),
        ]

    def _run(self, ctx: Context, program: str, code: str) -> dict[str, Any]:
        if re.search("[\0\ud800-\udfff]", code) or len(code.encode()) > _LONGEST_CODE:
            raise ToolError(f"Code is text without NUL, of at most {_LONGEST_CODE:,} bytes. Put more in a file.")
        if sum(file.size for file in ctx.files.list()) > self._limits.workspace:
            raise ToolError(f"Not run: the files exceed this sandbox's {spoken_size(self._limits.workspace)}.")
        job = SandboxJob(
            command=(program, "-c", code),
            limits=self._limits,
            hosts=self._hosts,
            packages=self._packages,
            run_id=ctx.run_id,
            call_id=ctx.call_id,
            files=ctx.files,
            interrupted=ctx.interrupted,
        )
        try:
            return self._execute(job)
        except ConfigurationError as error:
            raise SetupError(str(error)) from error  # Only a person can fix it.
        except SandboxLostError as error:
            if self._hosts:
                raise
            raise ToolError(f"The sandbox was lost, and this call's files with it. {error}", retry=True) from error

    def _execute(self, job: SandboxJob) -> dict[str, Any]:
        with self._backend.run(job) as outcome:
            stopped, changes = outcome.stopped, Changes()
            if not stopped:
                if outcome.files is None:
                    raise SandboxLostError("It ended before they were saved.")
                try:
                    changes = save(outcome.files, job)
                except LimitError as error:
                    stopped = error.limit
        return report(outcome, stopped, changes, job.limits)


class CodeTool(Tool[..., Any]):
    """A tool that knows its sandbox, so that the app can check it and end its orphans."""

    def __init__(self, sandbox: Sandbox, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        self.sandbox = sandbox


def _listed(option: str, values: Sequence[str], pattern: str, example: str) -> tuple[str, ...]:
    if not isinstance(values, list | tuple) or not all(isinstance(x, str) and re.fullmatch(pattern, x) for x in values):
        raise ConfigurationError(f"Sandbox's {option} is {values!r}. Give a list like [{example!r}].")
    return tuple(values)
