"""The ONCEWARD_ANALYTICS_* settings. Each is read when it is needed."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from connectors.warehouse.errors import WarehouseError

URL = "ONCEWARD_ANALYTICS_WAREHOUSE_URL"
TOKEN = "ONCEWARD_ANALYTICS_WAREHOUSE_TOKEN"
DATABASE = "ONCEWARD_ANALYTICS_DATABASE_URL"
LOGINS = "ONCEWARD_ANALYTICS_LOGINS"
DBT = "ONCEWARD_ANALYTICS_DBT"
DEFINITIONS = "ONCEWARD_ANALYTICS_DEFINITIONS"
EMBEDDER = "ONCEWARD_ANALYTICS_EMBEDDER"

EXAMPLE = Path(__file__).parents[2] / "examples" / "warehouse"


@dataclass(frozen=True)
class QueryLimits:
    rows: int
    bytes: int
    seconds: float


@dataclass(frozen=True)
class Sources:
    """The settings from which one asker's warehouse is opened."""

    database: str
    dbt: tuple[Path, ...]
    definitions: tuple[Path, ...]
    embedder: str
    home: Path

    @property
    def is_example(self) -> bool:
        return not (self.database or self.dbt)


def sources(tenant: str, asker: str | None) -> Sources:
    home = Path(_setting("ONCEWARD_HOME") or ".onceward").expanduser().absolute()
    return Sources(_database(tenant, asker), _paths(DBT), _paths(DEFINITIONS), _setting(EMBEDDER), home)


def limits() -> QueryLimits:
    return QueryLimits(
        rows=int(_number("ONCEWARD_ANALYTICS_MAX_ROWS", 100_000, 1, 1_000_000)),
        # A result travels as one text, which the catalog cuts at 8 MB.
        bytes=int(_number("ONCEWARD_ANALYTICS_MAX_MB", 7, 0.001, 7) * 1e6),
        seconds=_number("ONCEWARD_ANALYTICS_MAX_SECONDS", 30, 0.01, 240),
    )


def has_own_login(tenant: str, asker: str | None) -> bool:
    return bool(_setting(LOGINS)) and f"{tenant}/{asker}" in _logins()


def _logins() -> dict[str, str]:
    try:
        logins = json.loads(_setting(LOGINS))
    except ValueError:
        logins = None
    if not isinstance(logins, dict) or not all(isinstance(each, str) and each.strip() for each in logins.values()):
        raise WarehouseError(f'{LOGINS} must be JSON, such as {{"default/ana": "postgresql://ana@HOST/DATABASE"}}.')
    return logins


def _database(tenant: str, asker: str | None) -> str:
    """Pick the asker's URL. With logins there is no fallback to the shared one, so a typo cannot widen rights."""
    if not _setting(LOGINS):
        return _setting(DATABASE)
    logins, name = _logins(), f"{tenant}/{asker or '*'}"
    if not (found := logins.get(name) or logins.get(f"{tenant}/*")):
        raise WarehouseError(f"{name!r} has no login to the warehouse. Add one to {LOGINS}.")
    return str(found).strip()


def _paths(name: str) -> tuple[Path, ...]:
    paths = tuple(Path(each.strip()).expanduser().absolute() for each in _setting(name).split(",") if each.strip())
    for path in paths:
        if not path.exists():
            raise WarehouseError(f"{name} names {path}, which does not exist.")
    return paths


def _number(name: str, default: float, least: float, most: float) -> float:
    try:
        if least <= (value := float(_setting(name) or default)) <= most:
            return value
    except ValueError:
        pass
    raise WarehouseError(f"{name} is {_setting(name)!r}. Give a plain number from {least} to {most}.")


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()
