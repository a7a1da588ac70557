"""The program that runs inside a Modal sandbox: it unpacks the files, watches the code, and sends the files back.

It travels as source, so it keeps to the standard library of Python 3.9. It talks in frames on its standard streams:

    worker: JOB, FILES..., READY?        supervisor: READY
    worker: GO                           supervisor: STDOUT and STDERR..., RESULT, FILES..., DONE
"""

from __future__ import annotations

import json
import os
import select
import signal
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

JOB, FILES, READY, GO, STDOUT, STDERR, RESULT, DONE = range(1, 9)
HEADER = struct.Struct("!BI")
LARGEST = 2**18
"""The largest body of a frame that the supervisor sends."""

_NOBODY = 65534
_SCRATCH = ("/tmp", "/dev/shm")
_TICK = 0.05


def frame(kind: int, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body)) + body


class Supervisor:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.mount = Path(job["mount"])
        self.mount.mkdir(exist_ok=True)
        self.others = _pids()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MODAL_")}
        self.options: dict[str, Any] = {"env": environment | job["environment"]}
        # Modal starts commands as root, who could end the supervisor and is exempt from the limit on processes.
        if os.getuid() == 0:
            os.chown(self.mount, _NOBODY, _NOBODY)
            self.options |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}

    def load(self) -> None:
        tar = subprocess.Popen(["tar", "-xf", "-"], cwd=self.mount, stdin=subprocess.PIPE, **self.options)
        assert tar.stdin
        with tar.stdin:
            while (received := _receive())[0] == FILES:
                tar.stdin.write(received[1])
        if tar.wait():
            sys.exit("tar failed")

    def run(self) -> dict[str, Any]:
        (stdout, out), (stderr, err) = os.pipe(), os.pipe()
        for each in (out, err) if "user" in self.options else ():
            os.fchown(each, _NOBODY, _NOBODY)  # Or the code could not open /dev/stderr.
        code = subprocess.Popen(
            self.job["command"],
            cwd=self.mount,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
            preexec_fn=self._confine,
            **self.options,
        )
        os.close(out)
        os.close(err)
        streams = {stdout: STDOUT, stderr: STDERR}
        stopped, next_check = None, time.monotonic() + _TICK
        deadline = time.monotonic() + self.job["seconds"]
        while not stopped and code.poll() is None:
            _forward(streams, _TICK if streams else 0.002)
            if (now := time.monotonic()) > next_check:
                stopped = "time" if now > deadline else self._exceeded_limit()
                next_check = time.monotonic() + max(_TICK, 2 * (time.monotonic() - now))
        self._end_all(code.pid)
        while _forward(streams, 0):
            pass
        status = code.wait()
        return {"exit_code": status if status >= 0 else 128 - status, "stopped": stopped or self._exceeded_limit()}

    def send_files(self) -> None:
        command = ["sh", "-c", 'chmod -R u+rX "$0"; exec tar -cf - -C "$0" .', str(self.mount)]
        tar = subprocess.Popen(command, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **self.options)
        assert tar.stdout
        while chunk := tar.stdout.read(LARGEST):
            _send(FILES, chunk)
        if tar.wait() == 0:
            _send(DONE)

    def _confine(self) -> None:
        import resource  # The worker imports this module too, and Windows has none.

        # Slightly above the limit, so that exceeding it can be detected.
        most = self.job["processes"] + len(self.others) + 1
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def _exceeded_limit(self) -> str | None:
        processes = {pid: _numbers(pid, "status") for pid in _pids() - self.others}
        if sum(each.get("Threads", 0) for each in processes.values()) > self.job["processes"]:
            return "processes"
        entries, size = _usage(str(self.mount), self.job["entries"])
        if entries > self.job["entries"]:
            return "files"
        if size > self.job["workspace"]:
            return "workspace"
        room = (self.job["memory"] - sum(_usage(each, self.job["entries"])[1] for each in _SCRATCH)) // 1024
        resident = {pid: each.get("VmRSS", 0) for pid, each in processes.items()}
        # Resident size counts shared pages once for each process, so it only says when to look closer.
        if sum(resident.values()) < room:
            return None
        own = sum(_numbers(pid, "smaps_rollup").get("Pss", rough) for pid, rough in resident.items())
        return "memory" if own >= room else None

    def _end_all(self, group: int) -> None:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
        while alive := [pid for pid in _pids() - self.others if _numbers(pid, "status").get("VmSize")]:
            for pid in alive:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.002)


def _forward(streams: dict[int, int], timeout: float) -> bool:
    ready = select.select(list(streams), [], [], timeout)[0]
    for each in ready:
        if chunk := os.read(each, LARGEST):
            _send(streams[each], chunk)
        else:
            del streams[each]
    return bool(ready)


def _pids() -> set[int]:
    return {int(each.name) for each in Path("/proc").iterdir() if each.name.isdigit()}


def _numbers(pid: int, name: str) -> dict[str, int]:
    """Read the numeric fields of a file in /proc. The result is empty if the process has just ended."""
    with suppress(OSError):
        rows = [line.split() for line in Path(f"/proc/{pid}/{name}").read_text("latin-1").split("\n")]
        return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
    return {}


def _usage(top: str, most: int) -> tuple[int, int]:
    """Count a folder's entries, stopping just past `most`, and its bytes."""
    entries, size, folders = 0, 0, [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as found:
            for each in found:
                if (entries := entries + 1) > most:
                    return entries, size
                if each.is_dir(follow_symlinks=False):
                    folders.append(each.path)
                elif each.is_file(follow_symlinks=False):
                    size += each.stat(follow_symlinks=False).st_size
    return entries, size


def _receive() -> tuple[int, bytes]:
    kind, size = HEADER.unpack(sys.stdin.buffer.read(HEADER.size))
    return kind, sys.stdin.buffer.read(size)


def _send(kind: int, body: bytes = b"") -> None:
    sys.stdout.buffer.write(frame(kind, body))
    sys.stdout.buffer.flush()


def main() -> None:
    supervisor = Supervisor(json.loads(_receive()[1]))
    supervisor.load()
    _send(READY)
    if _receive()[0] == GO:
        result = supervisor.run()
        _send(RESULT, json.dumps(result).encode())
        if not result["stopped"]:
            supervisor.send_files()


if __name__ == "__main__":
    main()
