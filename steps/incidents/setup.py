"""The team's `incidents.toml`: where to look, and the only changes that may be made. It is read on each use."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError, model_validator

from connectors.production.kubernetes import Kubernetes
from connectors.production.monitoring import Loki, Prometheus
from connectors.tenants import tenant_folder
from onceward import ToolError, default_approvers

Command = Annotated[list[str], Field(min_length=1)]
RemedyArguments = dict[str, str | int]

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")

ON_CALL = "on-call"
EXAMPLE = Path("examples/incidents/incidents.toml")

Names = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class RemedyParameter(BaseModel):
    """One of `choices`, text that fits `pattern`, or a whole number from `min` to `max`. Never free text."""

    model_config = ConfigDict(extra="forbid")

    choices: list[str] | None = None
    pattern: re.Pattern[str] | None = None
    min: int | None = None
    max: int | None = None

    @model_validator(mode="after")
    def _has_one_type(self) -> Self:
        kinds = [bool(self.choices), self.pattern is not None, self.max is not None]
        if sum(kinds) != 1 or (self.min is None) != (self.max is None):
            raise ValueError("give either choices, or pattern, or min and max")
        return self

    def admits(self, value: object) -> bool:
        if self.min is not None and self.max is not None:
            return type(value) is int and self.min <= value <= self.max
        if self.pattern:
            harmless = isinstance(value, str) and len(value) <= 256 and value.isprintable() and value[:1] != "-"
            return harmless and bool(self.pattern.fullmatch(str(value)))
        return value in (self.choices or ())

    def __str__(self) -> str:
        if self.pattern:
            return f"text that matches {self.pattern.pattern}"
        return f"one of {', '.join(self.choices)}" if self.choices else f"a whole number from {self.min} to {self.max}"


def validate_arguments(parameters: Mapping[str, RemedyParameter], given: Mapping[str, Any]) -> None:
    if given.keys() != parameters.keys():
        raise ToolError(f"The action takes exactly these arguments: {', '.join(parameters) or 'none'}.")
    for name, parameter in parameters.items():
        if not parameter.admits(given[name]):
            raise ToolError(f"The argument {name} is {given[name]!r:.80}. It must be {parameter}.")


class RemedyAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    description: str
    alerts: list[str] = ["*"]
    arguments: dict[str, RemedyParameter] = {}
    dry_run: Command
    run: Command
    undo: Command | None = None
    check: Command | None = None
    wait: str = Field("2m", pattern=r"^\d+(\.\d+)?[smh]$")
    timeout: float = Field(120, gt=0, le=240)

    @model_validator(mode="after")
    def _names_only_its_arguments(self) -> Self:
        for command in filter(None, (self.dry_run, self.run, self.undo, self.check)):
            if _PLACEHOLDER.search(command[0]):
                raise ValueError("the program cannot be an argument")
            for name in set(_PLACEHOLDER.findall(" ".join(command))) - self.arguments.keys():
                raise ValueError(f"{{{name}}} is not among its arguments")
        return self

    def is_for(self, alerts: Sequence[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in alerts for pattern in self.alerts)

    def fill(self, command: Sequence[str], given: RemedyArguments) -> list[str]:
        validate_arguments(self.arguments, given)
        return [_PLACEHOLDER.sub(lambda found: str(given[found[1]]), word) for word in command]


class KnownCause(BaseModel):
    """A signature by which the rules can name a cause without a model."""

    model_config = ConfigDict(extra="forbid")

    pattern: re.Pattern[str]
    cause: str
    action: str | None = None
    arguments: RemedyArguments = {}


class Setup(BaseModel):
    model_config = ConfigDict(extra="forbid")

    logs: Names = []
    runbooks: str | None = None
    changes: str | Command | None = None
    routine: Names = ["Watchdog", "InfoInhibitor", "DeadMansSwitch"]
    prometheus: Prometheus | None = None
    loki: Loki | None = None
    kubernetes: Kubernetes | None = None
    causes: list[KnownCause] = []
    actions: dict[str, RemedyAction] = {}
    _path: Path = PrivateAttr()

    @model_validator(mode="after")
    def _causes_name_listed_actions(self) -> Self:
        for each in self.causes:
            if each.action and each.action not in self.actions:
                raise ValueError(f"a cause names the action {each.action!r}, which is not listed")
        return self

    @property
    def folder(self) -> Path:
        """The folder to which paths and commands are relative."""
        return self._path.absolute().parent

    @property
    def is_example(self) -> bool:
        return self._path == EXAMPLE

    def is_own_file(self, path: Path) -> bool:
        """Exclude other tenants' files, which lie under the default tenant's folder and may match a wide pattern."""
        return path.is_file() and not path.is_relative_to(self.folder / "tenants")

    def action(self, name: str) -> RemedyAction:
        if name not in self.actions:
            raise ToolError(f"There is no action {name!r:.80}. Listed: {', '.join(self.actions) or 'none'}.")
        return self.actions[name]


def load_setup(tenant: str) -> Setup:
    """Load the tenant's own set-up. Only the fictional example is open to every tenant."""
    named = os.environ.get("ONCEWARD_INCIDENTS_SETUP", "").strip()
    path = Path(named or "incidents.toml").expanduser()
    own = folder / path.name if (folder := tenant_folder(path.parent, tenant)) else None
    if not (named or path.exists() or (own and own.exists())) and EXAMPLE.exists():
        own = EXAMPLE
    if own is None:
        raise ToolError(f"The tenant {tenant!r} has no set-up. Write {path.parent / 'tenants' / tenant / path.name}.")
    path = own
    try:
        setup = Setup.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        remedy = "Write one, or name it in ONCEWARD_INCIDENTS_SETUP."
        raise ToolError(f"{path.absolute()} cannot be read: {error.strerror}. {remedy}") from None
    except UnicodeError:
        raise ToolError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ToolError(f"{path} is not TOML: {error}.") from None
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        raise ToolError(f"{path} needs mending. {faults}.") from None
    setup._path = path
    return setup


def on_call() -> list[str]:
    """List the configured approvers, or else the logged-in user, so that a newcomer needs no set-up."""
    named = os.environ.get("ONCEWARD_INCIDENTS_APPROVERS", "").split(",")
    return list(filter(None, map(str.strip, named))) or default_approvers()
