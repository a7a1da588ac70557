"""Commands that create, package and deploy a project."""

import json as json_module
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onceward import ConfigurationError, ConflictError, OncewardError
from onceward.app.settings import load_env_file
from onceward.base.redaction import redact
from onceward.base.units import count, spoken_size
from onceward.cli.command import Json
from onceward.cli.output import Screen, warn

_CLI = Path(__file__).parent
_SERVICE = ("functions", "steps", "connectors", "examples")
_STARTER_ONLY = (*_SERVICE, "tests", "pytest.ini")
_STACK = Path("serverless.yml")
_STARTER_STEPS = ('onceward run announce "Lunch is at noon" --key lunch',)
_EXAMPLE_STEPS = ("pip install 'onceward[example]'", "onceward run payables examples/invoices --key first")
# Otherwise osls gives up after two minutes and invokes again, beside the release that is still migrating.
_INVOKE_ONCE = {"AWS_CLIENT_TIMEOUT": "930000", "SLS_AWS_REQUEST_MAX_RETRIES": "0"}

Arch = Annotated[Literal["x86_64", "arm64"], typer.Option("--arch", help="Lambda's processor.")]
Include = Annotated[
    list[Path] | None, typer.Option("--include", metavar="PATH", help="Also this file or folder of the project.")
]
Without = Annotated[
    list[str] | None, typer.Option("--without", metavar="NAME", help="Leave out an extra, such as modal.")
]


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.", readable=False)],
    example: Annotated[bool, typer.Option("--example", help="The whole payables service, with samples.")] = False,
    json: Json = False,
) -> None:
    """Write a new project that needs no key and no server."""
    screen = Screen(json)
    files = _example_files() if example else _files(_CLI / "starter")
    _check_no_overwrite(folder, list(files))
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(_with_service_name(source.read_bytes(), folder) if name == _STACK else source.read_bytes())
    steps = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    steps += _EXAMPLE_STEPS if example else _STARTER_STEPS
    screen.json({"folder": str(folder.absolute()), "files": sorted(each.as_posix() for each in files), "next": steps})
    screen.say(f"Wrote {count(len(files), 'file')} to {folder}. README.md is the tour.")
    screen.heading("Next:", "")
    screen.commands(*steps)


def _with_service_name(stack: bytes, folder: Path) -> bytes:
    """Name the service after the folder. Two projects under one service name would deploy over each other."""
    words = "-".join(re.findall("[a-z0-9]+", folder.resolve().name.lower()))
    name = f"onceward-{words}"[:30].rstrip("-")
    return stack.replace(b"service: onceward", f"service: {name}".encode(), 1)


def _files(folder: Path) -> dict[Path, Path]:
    """Each file's place in the project, and its source."""
    found = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path for name, path in found.items() if "__pycache__" not in name.parts}


def _example_files() -> dict[Path, Path]:
    """The example project's files. The wheel has the service inside `example`, and a checkout has it at the root."""
    root = _CLI / "example" if (_CLI / "example" / _SERVICE[0]).is_dir() else _CLI.parents[1]
    basics = {name: x for name, x in _files(_CLI / "starter").items() if name.parts[0] not in _STARTER_ONLY}
    service = {part / name: path for part in _SERVICE for name, path in _files(root / part).items()}
    return basics | _files(_CLI / "example") | service


def _check_no_overwrite(folder: Path, names: list[Path]) -> None:
    """Refuse to overwrite anything. Call it before the first write, so that a refusal leaves nothing behind."""
    taken = {folder / name for name in names if os.path.lexists(folder / name)}
    parents = {folder / parent for name in names for parent in name.parents}
    taken |= {parent for parent in parents if os.path.lexists(parent) and not parent.is_dir()}
    if taken:
        listed = ", ".join(map(str, sorted(taken)[:5])) + (f" and {len(taken) - 5} more" if len(taken) > 5 else "")
        raise ConflictError(f"Nothing was written, because it would overwrite {listed}. Name a new or empty folder.")


def package(arch: Arch = "x86_64", include: Include = None, without: Without = None, json: Json = False) -> None:
    """Build dist/lambda.zip for this version of Python."""
    screen = Screen(json)
    screen.json(_package(screen, arch, include, without))


def deploy(
    stage: Annotated[str | None, typer.Option("--stage", metavar="NAME", help="Default: serverless.yml's.")] = None,
    region: Annotated[str | None, typer.Option("--region", metavar="NAME", help="Default: serverless.yml's.")] = None,
    arch: Arch = "x86_64",
    include: Include = None,
    without: Without = None,
    json: Json = False,
) -> None:
    """Package, deploy to Lambda, migrate, and sync with Inngest."""
    screen = Screen(json)
    if not _STACK.is_file():
        raise ConfigurationError("There is no serverless.yml here. Go to your project's folder.")
    if (osls := shutil.which("osls", path=os.pathsep.join(["node_modules/.bin", *os.get_exec_path()]))) is None:
        raise ConfigurationError("Deploying takes osls. Install it with `npm install --global osls@4`.")
    where = [f"--{name}={value}" for name, value in {"stage": stage, "region": region}.items() if value]
    built = _package(screen, arch, include, without)
    if subprocess.run([osls, "deploy", *where], stdout=sys.stderr).returncode:
        raise OncewardError("`osls deploy` failed, and says why above. Nothing was migrated or synced.")
    # Without data of its own, osls reads standard input to its end.
    released = _release([osls, "invoke", "--function=release", "--data={}", *where])
    screen.json({"package": built, **released})
    screen.say(f"Deployed. The schema is at {released['schema']}, and Inngest accepted {released['synced']}.")


def sync(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where Inngest reaches the app.")], json: Json = False
) -> None:
    """Have a served app register with Inngest, and check that it was accepted."""
    from onceward.app import registration

    screen = Screen(json)
    load_env_file()
    endpoint = registration.sync(url)
    screen.json({"synced": endpoint})
    screen.say(f"Inngest accepted {endpoint}.")


def _package(screen: Screen, arch: Arch, include: list[Path] | None, without: list[str] | None) -> dict[str, Any]:
    from onceward.aws.package import LIMIT, build

    screen.say("Packaging ...")
    built = build(Path.cwd(), arch, include or (), without or ())
    if built.older:
        warn(f"For want of a wheel that suits {built.runtime}, Lambda gets {'; '.join(built.older)}.")
    size = f"{spoken_size(built.unzipped)} unzipped, of the {spoken_size(LIMIT)} that Lambda takes"
    screen.say(f"Wrote dist/lambda.zip for {built.runtime} on {built.architecture}: {size}.")
    return asdict(built)


def _release(command: list[str]) -> dict[str, str]:
    done = subprocess.run(command, env=os.environ | _INVOKE_ONCE, stdout=subprocess.PIPE, text=True, errors="replace")
    try:
        answer = json_module.JSONDecoder().raw_decode(done.stdout, done.stdout.index("{"))[0]
    except ValueError:
        answer = {}
    if done.returncode or not {"schema", "synced"} <= answer.keys():
        cause = redact(str(answer.get("errorMessage") or done.stdout.strip() or "osls says why above."))
        again = shlex.join([*(f"{name}={value}" for name, value in _INVOKE_ONCE.items()), "osls", *command[1:]])
        raise OncewardError(
            f"The code is deployed, but its release failed: {cause}\nMend that, then deploy again, or run `{again}`."
        )
    return dict(answer)
