"""Talks to Modal. Its client imports slowly, so this module loads on first use."""

import asyncio
import inspect
import json
import logging
import math
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any, Literal

import modal
from modal import exception as errors
from pydantic import BaseModel, Field, ValidationError

from onceward.base.errors import ConfigurationError
from onceward.definitions.files import MOUNT
from onceward.sandbox.backend import (
    ENVIRONMENT,
    MAX_ENTRIES,
    TIME_TO_MOVE,
    LimitError,
    Output,
    SandboxJob,
    SandboxLostError,
    SandboxOutcome,
    Stop,
)
from onceward.sandbox.modal import supervisor
from onceward.sandbox.modal.deadlines import CallFailedError, CancelledCallError, DeadlineError, DeadlineRunner
from onceward.sandbox.modal.hosts import split_hosts
from onceward.sandbox.modal.supervisor import (
    DONE,
    FILES,
    GO,
    HEADER,
    JOB,
    LARGEST,
    READY,
    RESULT,
    STDERR,
    STDOUT,
    frame,
)
from onceward.sandbox.workspace import pack, unpack

_LONGEST_LIFE = 24 * 3600
_IDLE = 60
_TIME_TO_BUILD = 240
_TIME_TO_START = 120
_TIME_TO_END = 8  # A cancelled call is given ten seconds.
_LEAST_CPUS = 0.125
_SUPERVISOR_MIB = 128
# What code can take between two of the supervisor's checks. At Modal's limit the sandbox and the cause would be lost.
_OVERSHOOT_MIB = 1024

logger = logging.getLogger("onceward")

_BATCH = 2**20
_GRACE = 10  # The supervisor enforces the time limit. This is for when it stops answering.
_NO_TOOLS = 78
_LAUNCHER = f'command -v python >/dev/null && command -v tar >/dev/null || exit {_NO_TOOLS}; exec python -I -S -c "$0"'


class ModalApp:
    """Creates and ends the sandboxes of one Modal app."""

    def __init__(self, app: str, wait: DeadlineRunner) -> None:
        self._name = app
        self._wait = wait

    @contextmanager
    def sandbox(self, job: SandboxJob, image: "str | modal.Image", region: str | None) -> Iterator[modal.Sandbox]:
        options = _limits(job) | _network(job.hosts)
        attempt = {"onceward-attempt": uuid.uuid4().hex}
        tags = {"onceward": "sandbox", "onceward-run": job.run_id, "onceward-call": job.call_id, **attempt}
        self._wait.set_deadline(_TIME_TO_BUILD, unless=job.interrupted)
        with _as_configuration_errors():
            app = self._wait(modal.App.lookup.aio(self._name, create_if_missing=True))
            base = modal.Image.from_registry(image) if isinstance(image, str) else image
            built = self._wait(base.pip_install(*job.packages).entrypoint([]).build.aio(app))
        sandbox = None
        try:
            self._wait.set_deadline(_TIME_TO_START, unless=job.interrupted)
            with _as_configuration_errors():
                idle = ("sleep", str(options["timeout"]))
                create = modal.Sandbox.create.aio(*idle, app=app, image=built, tags=tags, region=region, **options)
                sandbox = self._wait(create)
            yield sandbox
        finally:
            self._wait.set_deadline(_TIME_TO_END)
            try:
                # Modal may have made one although its answer never came.
                for each in [sandbox] if sandbox else self._wait(_listed(app, attempt)):
                    self._wait(_end(each))
            except CallFailedError as error:
                logger.warning("The Modal sandbox of %s is left to the sweep: %s", job.call_id, error)

    def end_orphans(self, orphaned: Callable[[str, str], bool]) -> None:
        self._wait.set_deadline(_TIME_TO_END)
        try:
            app = self._wait(modal.App.lookup.aio(self._name))
        except CallFailedError as error:
            if isinstance(error.__cause__, errors.NotFoundError):
                return  # No code has run yet.
            raise
        for each, tags in self._wait(_tagged(app)):
            call = tags.get("onceward-call", "")
            if orphaned(tags.get("onceward-run", ""), call):
                self._wait.set_deadline(_TIME_TO_END)
                self._wait(_end(each))
                logger.info("Ended the Modal sandbox that %s left behind.", call)


def _limits(job: SandboxJob) -> dict[str, Any]:
    life = math.ceil(job.limits.seconds) + TIME_TO_MOVE
    if life > _LONGEST_LIFE:
        raise ConfigurationError("A Modal sandbox lives a day at most. Give Sandbox a timeout of 23 hours or less.")
    cpus, memory = max(job.limits.cpus, _LEAST_CPUS), math.ceil(job.limits.memory / 2**20) + _SUPERVISOR_MIB
    # Pairs, because Modal takes a single number as a request that may be exceeded.
    return {"cpu": (cpus, cpus), "memory": (memory, memory + _OVERSHOOT_MIB), "timeout": life, "idle_timeout": _IDLE}


def _network(hosts: tuple[str, ...]) -> dict[str, Any]:
    if not hosts:
        return {"block_network": True}
    domains, addresses = split_hosts(hosts)
    routes = [modal.OutboundRoute.tls(domains=domains)] if domains else []
    routes += [modal.OutboundRoute.ip(cidrs=[f"{each}/32" for each in addresses])] if addresses else []
    return {"outbound_policy": modal.OutboundPolicy(routes=[*routes, modal.OutboundRoute.any().block()])}


@contextmanager
def _as_configuration_errors() -> Iterator[None]:
    """Turn the failures that no retry fixes into ConfigurationError."""
    try:
        yield
    except CallFailedError as error:
        match error.__cause__:
            case errors.AuthError() | errors.PermissionDeniedError():
                remedy = "Set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET to a token of your workspace."
            case errors.ImageBuildError():
                remedy = "Check the sandbox's image and packages."
            case errors.ConflictError():
                raise
            case errors.InvalidError() | errors.NotFoundError() | errors.VersionError():
                remedy = "Check the sandbox's limits, its region and MODAL_ENVIRONMENT."
            case _:
                raise
        raise ConfigurationError(f"Modal refused to start a sandbox. {remedy} {error}") from error


async def _listed(app: modal.App, tags: dict[str, str]) -> list[modal.Sandbox]:
    return [each async for each in modal.Sandbox.list.aio(app_id=app.app_id, tags=tags)]


async def _tagged(app: modal.App) -> list[tuple[modal.Sandbox, dict[str, str]]]:
    sandboxes, slots = await _listed(app, {"onceward": "sandbox"}), asyncio.Semaphore(16)

    async def tags(sandbox: modal.Sandbox) -> dict[str, str]:
        async with slots:
            with suppress(errors.NotFoundError):  # It has just ended.
                return await sandbox.get_tags.aio()
            return {}

    return list(zip(sandboxes, await asyncio.gather(*map(tags, sandboxes)), strict=True))


async def _end(sandbox: modal.Sandbox) -> None:
    try:
        with suppress(errors.NotFoundError):
            await sandbox.terminate.aio()
    finally:
        await sandbox.detach.aio()  # type: ignore[no-untyped-call]  # Or its connection stays open.


class _ExitReport(BaseModel):
    exit_code: int = Field(ge=0, le=255)
    stopped: Literal["time", "memory", "processes", "workspace", "files"] | None


class SupervisorChannel:
    """The worker's side of the supervisor's protocol. What comes back ran next to untrusted code, so it is checked."""

    def __init__(self, sandbox: modal.Sandbox, job: SandboxJob, wait: DeadlineRunner) -> None:
        self._job, self._wait = job, wait
        wait.set_deadline(TIME_TO_MOVE, unless=job.interrupted)
        self._process = wait(sandbox.exec.aio("sh", "-c", _LAUNCHER, inspect.getsource(supervisor), text=False))
        self._chunks = aiter(self._process.stdout)
        self._received = bytearray()

    def load(self) -> None:
        """Send the job and its files. If this fails, the code has not started."""
        # The code goes this way too, because Modal takes only 64 kB of arguments.
        terms = {"command": self._job.command, "mount": MOUNT, "entries": MAX_ENTRIES, "environment": ENVIRONMENT}
        batch = bytearray(frame(JOB, json.dumps(terms | asdict(self._job.limits)).encode()))
        try:
            for chunk in pack(self._job.files):
                batch += frame(FILES, chunk)
                if len(batch) >= _BATCH:
                    self._send(batch)
                    batch.clear()
            self._send(batch + frame(READY))
            if self._receive()[0] != READY:
                raise CallFailedError("The sandbox gave an odd answer.")
        except CallFailedError as error:
            raise self._explained(error) from error

    def run(self) -> SandboxOutcome:
        streams = {STDOUT: Output(), STDERR: Output()}

        def stop(reason: Stop) -> SandboxOutcome:
            return SandboxOutcome(stdout=streams[STDOUT], stderr=streams[STDERR], exit_code=None, stopped=reason)

        self._wait.set_deadline(self._job.limits.seconds + _GRACE, unless=self._job.interrupted)
        try:
            self._send(frame(GO))
            while (received := self._receive())[0] in streams:
                streams[received[0]].add(received[1])
                if sum(each.size for each in streams.values()) > self._job.limits.output:
                    return stop("output")
            result = _ExitReport.model_validate_json(received[1] if received[0] == RESULT else b"")
        except CancelledCallError:
            return stop("interrupted")
        except DeadlineError:
            return stop("time")
        except CallFailedError as error:
            raise SandboxLostError(str(error)) from error
        except ValidationError:
            raise SandboxLostError("It gave an odd answer.") from None
        if result.stopped:
            return stop(result.stopped)
        files = unpack(self._archive(), self._job.limits)
        return SandboxOutcome(stdout=streams[STDOUT], stderr=streams[STDERR], exit_code=result.exit_code, files=files)

    def close(self) -> None:
        self._wait.set_deadline(1)
        with suppress(CallFailedError):
            self._wait(self._chunks.aclose())

    def _archive(self) -> Iterator[bytes]:
        self._wait.set_deadline(TIME_TO_MOVE, unless=self._job.interrupted)
        try:
            while (received := self._receive())[0] == FILES:
                yield received[1]
        except CancelledCallError:
            raise LimitError("interrupted") from None
        except CallFailedError as error:
            raise SandboxLostError(str(error)) from error
        if received[0] != DONE:
            raise SandboxLostError("It gave an odd answer.")

    def _send(self, data: bytes | bytearray) -> None:
        self._process.stdin.write(bytes(data))
        self._wait(self._process.stdin.drain.aio())

    def _receive(self) -> tuple[int, bytes]:
        kind, size = HEADER.unpack(self._take(HEADER.size))
        if size > LARGEST:
            raise CallFailedError("The sandbox gave an odd answer.")
        return kind, self._take(size)

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            if not (chunk := self._wait(anext(self._chunks, b""))):
                raise CallFailedError("The sandbox ended early: it was terminated, or ran out of memory.")
            self._received += chunk
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken

    def _explained(self, error: CallFailedError) -> Exception:
        self._wait.set_deadline(2, unless=self._job.interrupted)
        with suppress(CallFailedError):
            if self._wait(self._process.wait.aio()) == _NO_TOOLS:
                return ConfigurationError("The sandbox's image needs `python` and `tar` on its PATH.")
            if said := self._wait(self._process.stderr.read.aio()):
                return CallFailedError(said[-1000:].decode("utf-8", "replace").strip())
        return CallFailedError(str(error))
