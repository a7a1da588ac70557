"""A sandbox of Linux namespaces. Its workspace is a file system of fixed size that leaves nothing on the host."""

import errno
import json
import math
import os
import platform
import random
import re
import select
import shlex
import shutil
import signal
import stat
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import distributions
from mmap import PAGESIZE
from pathlib import Path
from typing import IO

from onceward.base.errors import ConfigurationError
from onceward.definitions.effects import ToolError
from onceward.definitions.files import MAX_PATH_BYTES, MOUNT
from onceward.sandbox.backend import (
    ENVIRONMENT,
    MAX_ENTRIES,
    TIME_TO_MOVE,
    Backend,
    SandboxJob,
    SandboxLimits,
    SandboxLostError,
    SandboxOutcome,
    Stop,
    WorkspaceEntry,
    interrupted_before_start,
    refuse_hosts,
)
from onceward.sandbox.supervision import Process, collect_output, disk_size, send_files, start_process, startup_error

# The system calls that are refused, each with its number: on x86-64, and on ARM64.
_REFUSED_SYSCALLS = {
    # Memory that shows in no process and no folder.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    # More cores.
    "sched_setaffinity": (203, 122),
    "io_uring_setup": (425, 425),
    # Keyrings are inherited through every namespace.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Control of the process whose death ends the sandbox.
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
}
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32 = 0x40000000

VENV = "/venv"
# Not all of /usr: projects live in /usr/src. Not all of /etc: secrets do.
_SYSTEM = [
    *(f"{root}/{name}" for root in ("", "/usr") for name in ("bin", "sbin", "lib", "lib64")),
    *(f"/usr/{name}" for name in ("libexec", "include", "share", "local/bin", "local/lib", "local/share")),
    *(f"/etc/{name}" for name in ("alternatives", "fonts", "ld.so.cache")),
]
_PATHS_SCRIPT = (
    "import json, site, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, site.getsitepackages()]))"
)

SCRATCH = ("/tmp", "/dev/shm")
_INODE = 1024

_NOBODY = 65534
_RESERVED = 2**30  # Address space that is never touched, such as most of each thread's stack.
# Prints R once mounted and G once the files are unpacked, so that a failed start is not blamed on the code.
_LAUNCHER = 'printf R && tar -xf - && cat >/dev/null && printf G && exec "$@" </dev/null'
_ENVIRONMENT = {"PATH": f"{VENV}/bin:/usr/local/bin:/usr/bin:/bin", **ENVIRONMENT}


def _seccomp_filter() -> bytes | None:
    """Classic BPF, or None on a machine whose numbers are not listed."""
    if platform.machine() not in _MACHINES:
        return None
    column, architecture = _MACHINES[platform.machine()]
    # "Not implemented" is the error for which libraries have a fallback.
    refuse = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), refuse]
    steps += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), refuse]
    for numbers in _REFUSED_SYSCALLS.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), refuse]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, (_RETURN, 0, 0, _ALLOW)])


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    base: Path
    sites: list[str]

    @property
    def folders(self) -> dict[str, str]:
        """Map sandbox paths to host paths. Never a whole prefix, which may be a project or hold a pip.conf."""
        found = {str(self.executable): self.executable}
        for name in ("lib", "lib64"):
            found[str(self.base / name)] = self.base / name
            if self.prefix != self.base:
                found[f"{VENV}/{name}"] = self.prefix / name
        return {at: str(path) for at, path in found.items() if path.exists() and at not in _SYSTEM}

    @property
    def venv_config(self) -> str | None:
        if self.prefix == self.base:
            return None
        shared = any(not Path(each).resolve().is_relative_to(self.prefix) for each in self.sites)
        return f"home = {self.executable.parent}\ninclude-system-site-packages = {str(shared).lower()}\n"

    def require(self, packages: tuple[str, ...]) -> None:
        names = {each: re.split(r"[^\w.-]", each)[0] for each in packages}
        if missing := [each for each, name in names.items() if not any(distributions(name=name, path=self.sites))]:
            command = shlex.join([str(Path(self.prefix, "bin", "python3")), "-m", "pip", "install", *missing])
            listed = " and ".join(repr(names[each]) for each in missing)
            raise ConfigurationError(
                f"The sandbox needs the package{'s' * (len(missing) > 1)} {listed}: run `{command}`."
            )


@cache
def interpreter(python: str) -> Interpreter:
    try:
        answer = subprocess.run([python, "-I", "-c", _PATHS_SCRIPT], capture_output=True, check=True, timeout=60)
        *paths, sites = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        raise ConfigurationError(f"The sandbox's Python, {python!r}, does not run. Name an interpreter.") from None
    executable, prefix, base = (Path(each).resolve() for each in paths)
    if base.is_relative_to(MOUNT):
        raise ConfigurationError(f"Python is installed under {MOUNT}, where the sandbox keeps files. Use another.")
    return Interpreter(executable, prefix, base, sites)


def _mounts(folders: dict[str, str]) -> list[str]:
    """Bubblewrap's options for the system and these folders."""
    plan = {at: ["--ro-bind", source, at] for at, source in folders.items()}
    for at in _SYSTEM:
        path = Path(at)
        if path.is_symlink() and path.parent == Path("/"):
            plan[at] = ["--symlink", str(path.readlink()), at]
        elif path.exists():
            plan[at] = ["--ro-bind", at, at]
    hidden = [str(each) for each in _private_folders() if str(each) not in plan and any(map(each.is_relative_to, plan))]
    plan |= {at: ["--tmpfs", at] for at in hidden}
    # Sorted, a folder comes before what is mounted inside it.
    return [word for at in sorted(plan) for word in plan[at]] + [x for at in hidden for x in ("--remount-ro", at)]


def _private_folders() -> set[Path]:
    """List the folders to hide, should one lie inside a mounted folder."""
    database = Path(os.environ.get("ONCEWARD_DATABASE_URL", "").removeprefix("sqlite:///")).parent
    named = [os.environ.get(name, ".") for name in ("HOME", "ONCEWARD_HOME", "ONCEWARD_BLOBS")]
    return {
        path.resolve() for path in [Path(), database, *map(Path, named)] if os.access(path, os.F_OK) and path.is_dir()
    }


class SandboxHandle:
    """A handle on a running sandbox: measures it, ends it, and then reads what is left.

    It is made before the code starts. The open folders keep the file systems alive after the last process.
    """

    def __init__(self, pid: int, limits: SandboxLimits, stack: ExitStack) -> None:
        def held(descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        self._limits = limits
        self._init = held(os.pidfd_open(pid))
        stack.callback(self.end)
        folders = [held(os.open(f"/proc/{pid}/root{at}", os.O_DIRECTORY)) for at in ("/proc", MOUNT, *SCRATCH)]
        self._proc, self._workspace, *self._scratch = folders

    def end(self) -> None:
        """Kill the namespace's first process, which kills all the others and exits last."""
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._init, signal.SIGKILL)
        gone = select.poll()
        gone.register(self._init, select.POLLIN)
        gone.poll()

    def exceeded_limit(self) -> Stop | None:
        """Return the limit that the sandbox has exceeded, if any."""
        disk = os.fstatvfs(self._workspace)
        if disk.f_files - disk.f_ffree > MAX_ENTRIES:
            return "files"
        if disk.f_bavail == 0:
            return "workspace"
        # The fields of proc_pid_stat(5), from the third on.
        rows = {pid: self._read(f"{pid}/stat").rpartition(b")")[2].split() for pid in self._pids()}
        rows = {pid: row for pid, row in rows.items() if row}
        if sum(int(row[17]) for row in rows.values()) - 1 > self._limits.processes:
            return "processes"
        ticks = sum(int(each) for row in rows.values() for each in row[11:15])
        if self._limits.cpus % 1 and ticks / os.sysconf("SC_CLK_TCK") > self._limits.cpus * self._limits.seconds:
            return "cpu"
        room = self._limits.memory - sum(map(_used, self._scratch))
        # Resident size is cheap, but counts shared pages once for each process, so it only says when to look closer.
        rough = sum(int(row[21]) * PAGESIZE if row[0] != b"Z" else self._own_memory(pid) for pid, row in rows.items())
        return "memory" if rough >= room and sum(map(self._own_memory, rows)) >= room else None

    def entries(self) -> Iterator[WorkspaceEntry]:
        """List the workspace. Call it only after `end`, so that no name can become a link between stat and open."""
        os.fchmod(self._workspace, 0o700)
        folders = ["."]
        while folders:
            folder = folders.pop()
            descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._workspace)
            try:
                with os.scandir(descriptor) as found:
                    for each in found:
                        path = f"{folder}/{each.name}"
                        entry = self._entry(path, each.stat(follow_symlinks=False))
                        if entry.kind == "folder":
                            folders.append(path)
                        yield entry
            finally:
                os.close(descriptor)

    def _entry(self, path: str, status: os.stat_result) -> WorkspaceEntry:
        name = os.fsencode(path).decode("utf-8", "surrogateescape")  # Whatever the worker's locale.
        mode = status.st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return WorkspaceEntry(name, kind="link" if stat.S_ISLNK(mode) else "special file")
        if len(os.fsencode(path)) > MAX_PATH_BYTES + 2:
            return WorkspaceEntry(name, kind="path that is too long")
        needed = 0o500 if stat.S_ISDIR(mode) else 0o400
        if mode & needed != needed:
            os.chmod(path, mode | needed, dir_fd=self._workspace)
        if stat.S_ISDIR(mode):
            return WorkspaceEntry(name, kind="folder")
        return WorkspaceEntry(name, status.st_size, bool(mode & 0o100), partial(self._open, path))

    def _open(self, path: str) -> IO[bytes]:
        return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=self._workspace), "rb")

    def _pids(self, folder: str = ".") -> list[str]:
        with suppress(OSError):
            return [x.name for x in Path(f"/proc/self/fd/{self._proc}", folder).iterdir() if x.name.isdigit()]
        return []

    def _own_memory(self, pid: str) -> int:
        """Read a process's proportional memory through any of its threads, since the first can end before the rest."""
        for task in self._pids(f"{pid}/task"):
            for name, fields in (
                ("smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")),
                ("status", (b"RssAnon:", b"RssShmem:", b"VmSwap:")),
            ):
                lines = self._read(f"{pid}/task/{task}/{name}").split(b"\n")
                if total := sum(int(line.split()[1]) for line in lines if line.startswith(fields)):
                    return total * 1024
        return 0

    def _read(self, path: str) -> bytes:
        """Read a file of /proc. The result is empty if the process has just ended."""
        try:
            with os.fdopen(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
                return file.read(8192)
        except OSError:
            return b""


def _used(folder: int) -> int:
    disk = os.fstatvfs(folder)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * _INODE


class Bubblewrap(Backend):
    """Runs code on this Linux machine, without a network.

    Args:
        python: The interpreter whose packages the code sees, read-only. By default this one.
    """

    def __init__(self, *, python: str | os.PathLike[str] | None = None) -> None:
        self._python = os.fspath(python or sys.executable)

    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        refuse_hosts("Bubblewrap", hosts)

    @contextmanager
    def run(self, job: SandboxJob) -> Iterator[SandboxOutcome]:
        python = interpreter(self._python)
        python.require(job.packages)
        with ExitStack() as stack:
            process, handle = _start(job, python, stack)
            assert process.stdout
            send_files(process, job)
            if job.interrupted.is_set():
                yield interrupted_before_start()
                return
            if process.stdout.read(1) != b"G":
                raise ToolError(f"The files could not be put in the sandbox: {startup_error(process)}", retry=True)
            stdout, stderr, stopped = collect_output(process, job, handle.exceeded_limit)
            handle.end()
            # Bubblewrap reports a signal to the code as 128 and up, so a negative status means bubblewrap was killed.
            if not stopped and process.returncode < 0:
                raise SandboxLostError("Something outside killed it.")
            stopped = stopped or handle.exceeded_limit()
            code = None if stopped else process.returncode
            yield SandboxOutcome(stdout=stdout, stderr=stderr, exit_code=code, stopped=stopped, files=handle.entries())


def _start(job: SandboxJob, python: Interpreter, stack: ExitStack) -> tuple[Process, SandboxHandle]:
    bwrap = _program("bwrap")
    info, info_end = os.pipe()
    info_file = stack.enter_context(os.fdopen(info, "rb"))
    with ExitStack() as inherited:
        descriptors = [info_end]
        inherited.callback(os.close, info_end)

        def pipe_with(data: bytes) -> str:
            reader, writer = os.pipe()
            inherited.callback(os.close, reader)
            descriptors.append(reader)
            with os.fdopen(writer, "wb") as file:
                file.write(data)
            return str(reader)

        outer, folders = _without_root(bwrap, python.folders, job)
        command = [*_affinity_and_oom_score(job), *outer, bwrap, "--info-fd", str(info_end)]
        command += [*_isolation(job), *_mounts(folders)]
        for name in ("python", "python3"):
            command += ["--symlink", str(python.executable), f"{VENV}/bin/{name}"]
        for at, text in _synthetic_files(python).items():
            command += ["--file", pipe_with(text.encode()), at]
        if rules := _seccomp_filter():
            command += ["--seccomp", pipe_with(rules)]
        command += ["--remount-ro", "/", "--", *_launch(job)]
        # An empty environment from the start: the code can read that of bubblewrap's own first process.
        process = stack.enter_context(start_process(command, env={}, cwd="/", pass_fds=descriptors))
    assert process.stdout
    assert process.stderr
    if process.stdout.read(1) != b"R":
        raise ConfigurationError(
            f"Bubblewrap does not run here ({startup_error(process)}). It must be version 0.8 or later, and allowed to "
            "make user namespaces, which Ubuntu 24.04 and most containers forbid by default."
        )
    if outer:
        for stream in (process.stdout, process.stderr):
            os.fchown(stream.fileno(), _NOBODY, _NOBODY)  # Or the code could not open /dev/stderr.
    pid = int(re.findall(rb'"child-pid": *(\d+)', os.read(info_file.fileno(), 4096))[0])
    try:
        return process, SandboxHandle(pid, job.limits, stack)
    except OSError as error:
        raise ConfigurationError(f"Bubblewrap runs, but its limits cannot be watched: {error}") from error


def _synthetic_files(python: Interpreter) -> dict[str, str]:
    """Make the files that programs expect to find, without exposing this machine's."""
    user, group = (os.getuid(), os.getgid()) if os.getuid() else (_NOBODY, _NOBODY)
    files = {
        "/etc/passwd": f"sandbox:x:{user}:{group}::/tmp:/bin/sh\n",
        "/etc/group": f"sandbox:x:{group}:\n",
        "/etc/hosts": "127.0.0.1 localhost sandbox\n",
    }
    return files | {f"{VENV}/pyvenv.cfg": python.venv_config} if python.venv_config else files


def _isolation(job: SandboxJob) -> list[str]:
    options = ["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]
    options += ["--hostname", "sandbox", "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for at in SCRATCH:
        options += ["--size", str(job.limits.memory), "--tmpfs", at]
    options += ["--remount-ro", "/dev", "--size", str(disk_size(job)), "--tmpfs", MOUNT, "--chdir", MOUNT]
    return options + [word for pair in _ENVIRONMENT.items() for word in ("--setenv", *pair)]


def _launch(job: SandboxJob) -> list[str]:
    # One process is bubblewrap's, and one more lets the watcher see that the limit was passed.
    limits = [f"--nproc={job.limits.processes + 2}", "--core=0", "--nofile=1024", "--msgqueue=0"]
    # The watcher holds the real limits. These end one runaway process even while the worker is frozen.
    seconds = math.ceil(job.limits.seconds) * math.ceil(job.limits.cpus)
    limits += [f"--data={2 * job.limits.memory + _RESERVED}", f"--cpu={seconds + 5}"]
    return ["prlimit", *limits, "sh", "-c", _LAUNCHER, "sh", *job.command]


def _affinity_and_oom_score(job: SandboxJob) -> list[str]:
    """Return a command prefix that pins the cores, and makes the sandbox the OOM killer's first choice."""
    taskset, choom = _program("taskset"), _program("choom")
    cores = sorted(os.sched_getaffinity(0))
    chosen = random.sample(cores, min(len(cores), math.ceil(job.limits.cpus)))
    return [taskset, "-c", ",".join(map(str, chosen)), choom, "-n", "1000", "--"]


def _without_root(bwrap: str, folders: dict[str, str], job: SandboxJob) -> tuple[list[str], dict[str, str]]:
    """The kernel exempts root from the limit on processes, so root starts the sandbox as nobody.

    Nobody may be unable to reach Python's folders, so an outer mount namespace first puts them within reach.
    """
    if os.getuid() != 0:
        return [], folders
    moved = {at: f"/tmp/{number}" for number, at in enumerate(folders)}
    command = [bwrap, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/tmp"]
    command += [word for at, source in folders.items() for word in ("--ro-bind", source, moved[at])]
    user = [f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--inh-caps=-all"]
    # The outer bubblewrap gives up the right to signal another user, so its death would not reach the sandbox. One
    # process between them keeps that right.
    relay = [_program("timeout"), "--foreground", "--signal=KILL", f"{job.limits.seconds + TIME_TO_MOVE:.0f}"]
    return [*command, "--", *relay, _program("setpriv"), *user], moved


def _program(name: str) -> str:
    if sys.platform != "linux":
        raise ConfigurationError("Bubblewrap needs Linux.")
    if (path := shutil.which(name)) is None:
        raise ConfigurationError(f"There is no {name!r} on PATH: install it (apt install bubblewrap util-linux).")
    return path
