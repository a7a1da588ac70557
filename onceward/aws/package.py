"""Builds the Lambda package, with the libraries that it needs."""

import json
import os
import py_compile
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from charset_normalizer import from_bytes

from onceward.base.errors import ConfigurationError, OncewardError, choices
from onceward.base.extras import require_extra
from onceward.base.redaction import redact
from onceward.base.units import spoken_size

Architecture = Literal["x86_64", "arm64"]

LIMIT = 250 * 2**20
"""The largest package that Lambda takes, unzipped."""

OPTIONAL = ("anthropic", "example", "mcp", "modal", "openai", "sentry", "slack")
"""The extras that go into the package if they are installed here, unless they are left out by name."""

_REQUIRED = ("aws", "postgres")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?")
_EGG = re.compile(r"#egg=onceward(?![\w.-])")
_LIBRARY = Path(__file__).parents[1]
_FOLDERS = ("functions", "steps", "connectors")
_NOT_SERVED = ("onceward", "test", "tests", "conftest.py", "setup.py", "noxfile.py")
# Their source is an eighth of the limit, and nothing reads it. Tracebacks keep their files and line numbers.
_BYTECODE_ONLY = ("anthropic", "openai", "pygments", "sqlalchemy")


@dataclass(frozen=True)
class Package:
    artifact: str
    runtime: str
    architecture: Architecture
    unzipped: int
    zipped: int
    older: list[str]
    """The libraries that Lambda gets in an older version than the one installed here."""


def build(
    project: Path, architecture: Architecture = "x86_64", include: Collection[Path] = (), without: Collection[str] = ()
) -> Package:
    """Writes `dist/lambda.zip`, and beside it what `serverless.yml` must know of it.

    Bytecode suits one version of Python, so the runtime is the version that runs this.
    """
    require_extra("packaging", "aws", "Packaging for Lambda")
    artifact, manifest = project / "dist/lambda.zip", project / "dist/lambda.json"
    own = _own_files(project, include)
    for stale in (manifest, artifact):  # A failed build must leave nothing to deploy.
        stale.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="onceward-package-") as folder:
        root = Path(folder)
        older = install(project, root, "aarch64" if architecture == "arm64" else architecture, without)
        shutil.rmtree(root / "bin", ignore_errors=True)
        _add_onceward(root)
        _add_project(root, project, own)
        _compile(root, own)
        unzipped = _measure(root)
        _zip(root, artifact)
    runtime = f"python{sys.version_info.major}.{sys.version_info.minor}"
    manifest.write_text(json.dumps({"runtime": runtime, "architecture": architecture}))
    return Package(str(artifact), runtime, architecture, unzipped, artifact.stat().st_size, older)


def install(project: Path, target: Path, machine: str, without: Collection[str]) -> list[str]:
    """Installs Linux wheels, each in the version that was tested here, or else the latest before it with a wheel.

    Returns a line for each library that had to be older.
    """
    here = _versions(metadata.distributions())
    # Up to 3.11 Lambda runs on Amazon Linux 2, and after that on 2023.
    glibc = range(17, 27 if sys.version_info < (3, 12) else 35)
    platforms = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in reversed(glibc))]
    # The list is written in the project, where its own relative paths hold.
    with (
        tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=project, prefix=".requirements-") as wanted,
        tempfile.NamedTemporaryFile("w", encoding="utf-8") as limits,
    ):
        print(*requirements(project, without), sep="\n", file=wanted, flush=True)
        print(*(f"{name}<={version}" for name, version in here.items()), sep="\n", file=limits, flush=True)
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"]
        command += ["--target", str(target), "--no-compile", "--only-binary=:all:"]
        command += [*(f"--platform={each}" for each in platforms), "-r", wanted.name, "-c", limits.name]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = "\n".join(line for line in done.stderr.splitlines() if not line.startswith("WARNING"))
        raise OncewardError(
            f"The libraries could not be installed. That takes pip, and a Linux {machine} wheel of each, "
            f"no newer than the version installed here.\n{redact(said[-3000:], 3000)}"
        )
    there = _versions(metadata.distributions(path=[str(target)]))
    return [f"{name} {x}, not {here[name]}" for name, x in sorted(there.items()) if here.get(name, x) != x]


def requirements(project: Path, without: Collection[str] = ()) -> list[str]:
    """List Onceward's requirements and the project's. Onceward itself is copied from this process, never downloaded."""
    from packaging.utils import canonicalize_name

    for name in set(without) - set(OPTIONAL):
        raise ConfigurationError(f"{name!r:.80} cannot be left out. {choices(name, OPTIONAL)}")
    extras = {"", *_REQUIRED}
    lines = []
    for line in _declared(project):
        named = _NAME.match(line)
        if named and canonicalize_name(named[1]) == "onceward":
            extras.update(each.strip() for each in (named[2] or "").split(","))
        elif not (_EGG.search(line) or (named and canonicalize_name(named[1]) in without)):
            lines.append(line)
    if "all" in extras:  # Spelled out, so that one of them can be left out.
        extras = {"", *metadata.metadata("onceward").get_all("Provides-Extra", ())} - {"all", "dev"}
    # Settings choose what an app loads, and they are in SSM. So what is installed here goes too, though undeclared.
    here = _versions(metadata.distributions())
    # OCR would not fit, so it stays behind though `example` has it. Another extra may need one of its libraries.
    ocr = _requirements_of("ocr").keys() - _requirements_of("").keys()
    ours = {
        name: line
        for extra in sorted({*extras, *OPTIONAL} - set(without))
        for name, line in _requirements_of(extra).items()
        if (extra in extras or name in here)
        and name not in without
        and not (extra in ("example", "ocr") and name in ocr)
    }
    return [*lines, *ours.values()]


def _requirements_of(extra: str) -> dict[str, str]:
    """What `onceward[extra]` requires directly, by name."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    found: dict[str, str] = {}
    for each in map(Requirement, metadata.requires("onceward") or ()):
        if not each.marker or each.marker.evaluate({"extra": extra}):
            each.marker = None
            found[canonicalize_name(each.name)] = str(each)
    return found


def _declared(project: Path) -> list[str]:
    if (path := project / "requirements.txt").is_file():
        # PowerShell's `pip freeze >` writes UTF-16.
        if (text := from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"]).best()) is None:
            raise ConfigurationError(f"{path} cannot be read. Save it as UTF-8.")
        return re.sub(r"\\\r?\n", " ", str(text)).splitlines()
    if (path := project / "pyproject.toml").is_file():
        try:
            return list(tomllib.loads(path.read_text("utf-8-sig")).get("project", {}).get("dependencies", ()))
        except ValueError as error:
            raise ConfigurationError(f"{path} cannot be read: {error}. Mend it, and save it as UTF-8.") from None
    return []


def _versions(distributions: Iterable[metadata.Distribution]) -> dict[str, str]:
    from packaging.utils import canonicalize_name

    # The first on the path is the one that is imported.
    found = reversed([each for each in distributions if each.metadata["Name"]])
    return {canonicalize_name(each.name): each.version.partition("+")[0] for each in found}


def _own_files(project: Path, include: Collection[Path]) -> set[Path]:
    """The project's Python packages and modules, and what is named. Data, secrets and tests stay behind."""
    tops = [each for each in project.iterdir() if _is_code(each) and each.name not in _NOT_SERVED]
    if not tops:
        raise ConfigurationError(f"There is no Python code in {project}. Go to your project's folder.")
    for each in include:
        path = Path(os.path.normpath(project / each))
        if not path.exists() or project not in path.parents:
            raise ConfigurationError(f"{each} cannot be included. Name a file or a folder inside {project}.")
        if any(part.startswith(".") for part in path.relative_to(project).parts):
            raise ConfigurationError(f"{each} cannot be included, as it is hidden. Settings and secrets go in SSM.")
        tops.append(path)
    return {path.relative_to(project) for top in tops for path in _files(top)}


def _is_code(path: Path) -> bool:
    if path.is_dir():
        return path.name in _FOLDERS or (path.name.isidentifier() and (path / "__init__.py").is_file())
    return path.suffix == ".py" and path.stem.isidentifier()


def _files(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    elif top.is_dir():
        for each in top.iterdir():
            if not each.name.startswith(".") and each.name != "__pycache__":
                yield from _files(each)


def _add_onceward(root: Path) -> None:
    shutil.copytree(_LIBRARY, root / "onceward", ignore=shutil.ignore_patterns("__pycache__", "cli", "__main__.py"))
    record = root / f"onceward-{metadata.version('onceward')}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: onceward\nVersion: {metadata.version('onceward')}\n"
    )


def _add_project(root: Path, project: Path, own: set[Path]) -> None:
    taken = {each.name.removesuffix(".py") for each in root.iterdir()}
    for top in sorted({each.parts[0] for each in own}):
        if top.removesuffix(".py") in taken:
            raise ConfigurationError(f"The project's {top} has the name of a library, and would hide it. Rename it.")
    for name in own:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project / name, root / name)


def _compile(root: Path, own: set[Path]) -> None:
    """Compile to bytecode. Lambda's folder is read-only, so otherwise every cold start would compile its imports."""
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH  # A zip keeps no exact times to check it by.
    for source in list(root.rglob("*.py")):
        name = source.relative_to(root)
        alone = name.parts[0] in _BYTECODE_ONLY
        cached = source.parent / "__pycache__" / f"{source.stem}.{sys.implementation.cache_tag}.pyc"
        target = source.with_suffix(".pyc") if alone else cached
        try:
            with warnings.catch_warnings(action="ignore"):
                py_compile.compile(str(source), str(target), name.as_posix(), True, 0, unchecked)
        except py_compile.PyCompileError as error:
            if name in own:
                raise ConfigurationError(f"{name} is not valid Python: {error.exc_value}") from None
            continue  # Libraries carry templates, and code for other versions.
        if alone:
            source.unlink()


def _measure(root: Path) -> int:
    sizes: Counter[str] = Counter()
    for path in filter(Path.is_file, root.rglob("*")):
        sizes[path.relative_to(root).parts[0]] += path.stat().st_size
    if sizes.total() > LIMIT:
        largest = ", ".join(f"{name} ({spoken_size(size)})" for name, size in sizes.most_common(6))
        raise OncewardError(
            f"Unzipped, the package would be {spoken_size(sizes.total())}, and Lambda takes {spoken_size(LIMIT)}. "
            f"The largest parts: {largest}. Keep data in S3, or use --without for what the app never "
            f"calls: {', '.join(OPTIONAL)}."
        )
    return sizes.total()


def _zip(root: Path, artifact: Path) -> None:
    """Write the zip with no times and fixed modes, so that the same code gives the same bytes whatever the umask."""
    artifact.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(artifact, "w") as archive:
        for path in sorted(filter(Path.is_file, root.rglob("*"))):
            entry = zipfile.ZipInfo(path.relative_to(root).as_posix())
            entry.external_attr = (0o100755 if path.stat().st_mode & 0o100 else 0o100644) << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
