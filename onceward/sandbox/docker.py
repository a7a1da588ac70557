"""A sandbox that is a container, driven through the `docker` command."""

import re
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from onceward.base.errors import ConfigurationError
from onceward.base.serialization import fingerprint
from onceward.definitions.effects import ToolError
from onceward.definitions.files import MOUNT
from onceward.sandbox.backend import (
    MAX_ENTRIES,
    TIME_TO_MOVE,
    Backend,
    SandboxJob,
    SandboxLostError,
    SandboxOutcome,
    Stop,
    interrupted_before_start,
    refuse_hosts,
)
from onceward.sandbox.supervision import collect_output, disk_size, send_files, start_process, startup_error
from onceward.sandbox.workspace import unpack

# Two users, so that the code cannot end the process that holds the container open.
_INIT_USER, _CODE_USER = "65533", "65534"
# The client would fill these in from its own settings, passwords included.
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all", "no") for case in (str.lower, str.upper)]
_KILL_AND_MEASURE = (
    "kill -9 -1; cd /sys/fs/cgroup; cat memory.events memory/memory.oom_control | grep oom_kill; "
    f"cat pids.events pids/pids.events | sed s/max/refused/; stat -f --printf 'free %a\\ninodes %d' {MOUNT}"
)
_COLLECT = f"chmod u+rwx {MOUNT} && cd {MOUNT} && chmod -R u+rX . && tar -cf - ."
_LIMIT_PATTERNS: dict[Stop, bytes] = {
    "memory": rb"^oom_kill [1-9]",
    "processes": rb"^refused [1-9]",
    "workspace": rb"^free 0$",
    "files": rb"^inodes 0$",
}


class Docker(Backend):
    """Runs code in a container without a network.

    Args:
        image: It needs `python`, `sh`, `tar` and coreutils. The sandbox's packages are added to it with pip.
    """

    def __init__(self, *, image: str = "python:3.13-slim") -> None:
        if not isinstance(image, str) or not re.fullmatch(r"\w[\w.:/@-]*", image):
            raise ConfigurationError(f"Docker's image is {image!r}. Give a name like 'python:3.13-slim'.")
        self._image = image

    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        refuse_hosts("Docker", hosts)

    @contextmanager
    def run(self, job: SandboxJob) -> Iterator[SandboxOutcome]:
        if shutil.which("docker") is None:
            raise ConfigurationError("Docker cannot be used: there is no 'docker' on PATH.")
        image, name = self._ensure_image(job.packages), f"onceward-{uuid.uuid4().hex}"
        inside = ["docker", "exec", f"--user={_CODE_USER}:{_CODE_USER}", f"--workdir={MOUNT}"]
        with ExitStack() as stack:
            stack.callback(_remove, name)
            container = stack.enter_context(start_process(_run_command(job, image, name)))
            assert container.stdout
            if container.stdout.read(1) != b"R":
                raise ConfigurationError(f"Docker could not start a container: {startup_error(container)}")
            with start_process([*inside, "--interactive", name, "tar", "-xf", "-"]) as loader:
                send_files(loader, job)
                if job.interrupted.is_set():
                    yield interrupted_before_start()
                    return
                if loader.wait() != 0:
                    raise ToolError(f"The files could not be put in the sandbox: {startup_error(loader)}", retry=True)
            with start_process([*inside, name, *job.command]) as process:
                stdout, stderr, stopped = collect_output(process, job, lambda: None)
            shell = [*inside[:-1], name, "sh", "-c"]
            if not stopped:
                stopped = _limit_met([*shell, _KILL_AND_MEASURE])
            elif stopped == "time":  # Nothing watches a container, so code that met another limit may have hung on.
                with suppress(SandboxLostError):
                    stopped = _limit_met([*shell, _KILL_AND_MEASURE]) or stopped
            files = unpack(_download([*shell, _COLLECT]), job.limits)
            code = None if stopped else process.returncode
            yield SandboxOutcome(stdout=stdout, stderr=stderr, exit_code=code, stopped=stopped, files=files)

    def _ensure_image(self, packages: tuple[str, ...]) -> str:
        tag = f"onceward-sandbox:{fingerprint([self._image, *packages])[:16]}" if packages else self._image
        if _docker("image", "inspect", tag).returncode == 0:
            return tag
        if _docker("version").returncode != 0:
            raise ConfigurationError("Docker cannot be used: no engine answers. Start one.")
        # Sandbox lets no quote into a requirement.
        wanted = " ".join(f"'{each}'" for each in packages)
        recipe = f"FROM {self._image}\nRUN python -m pip install --no-cache-dir {wanted}\n"
        made = (
            _docker("build", "--tag", tag, "-", text=recipe, wait=900) if packages else _docker("pull", tag, wait=900)
        )
        if made.returncode != 0:
            raise ConfigurationError(f"Docker could not get the sandbox's image: {made.stderr[-1000:].strip()}")
        return tag


def _run_command(job: SandboxJob, image: str, name: str) -> list[str]:
    limits = job.limits
    # Docker counts the workspace as memory, and has three processes of its own in there.
    memory = limits.memory + limits.workspace
    return [
        *("docker", "run", "--rm", "--interactive", "--init", f"--name={name}", f"--label=onceward.run={job.run_id}"),
        *("--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--log-driver=none"),
        *(f"--user={_INIT_USER}:{_INIT_USER}", f"--cpus={limits.cpus}", f"--pids-limit={limits.processes + 3}"),
        *(f"--memory={memory}", f"--memory-swap={memory}", "--ulimit=core=0"),
        f"--tmpfs={MOUNT}:exec,uid={_CODE_USER},gid={_CODE_USER},size={disk_size(job)},nr_inodes={MAX_ENTRIES + 1}",
        f"--tmpfs=/tmp:exec,mode=1777,size={limits.memory}",
        *(f"--env={each}=" for each in _PROXIES),
        *("--env=HOME=/tmp", "--env=LANG=C.UTF-8", "--env=PYTHONUNBUFFERED=1", "--env=PYTHONDONTWRITEBYTECODE=1"),
        # It lasts while the worker holds its standard input open, so it ends with a killed worker.
        *("--entrypoint=sh", image, "-c", f"printf R; exec timeout {limits.seconds + TIME_TO_MOVE:.0f} cat"),
    ]


def _limit_met(command: list[str]) -> Stop | None:
    """Return the limit that the container hit, if any. This also kills what the code left running."""
    said = b"".join(_download(command))
    return next((stop for stop, sign in _LIMIT_PATTERNS.items() if re.search(sign, said, re.MULTILINE)), None)


def _download(command: list[str]) -> Iterator[bytes]:
    nothing = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing) as process:
        assert process.stdout
        yield from iter(partial(process.stdout.read, 2**18), b"")
    if process.returncode != 0:
        raise SandboxLostError("Its container did not hand them back.")


def _docker(*words: str, text: str = "", wait: float = 20) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(["docker", *words], input=text, capture_output=True, errors="replace", timeout=wait)
    except subprocess.TimeoutExpired:
        raise ConfigurationError(f"Docker did not answer `docker {words[0]}` in time.") from None


def _remove(name: str) -> None:
    with suppress(ConfigurationError):  # It ends by itself, too.
        _docker("rm", "--force", name)
