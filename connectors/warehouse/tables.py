"""What is known of a table, from the database, from dbt or from both."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Literal

from connectors.warehouse.errors import WarehouseError

Layer = Literal["mart", "table", "staging", "intermediate", "source", "temporary"]

_FEW_TABLES = 20


@dataclass(frozen=True)
class Column:
    name: str
    type: str = ""
    description: str = ""


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    to: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    schema: str
    """Empty on SQLite."""
    name: str
    columns: tuple[Column, ...] = ()
    description: str = ""
    keys: tuple[tuple[str, ...], ...] = ()
    """Each unique key. The first is the table's grain."""
    links: tuple[ForeignKey, ...] = ()
    layer: Layer = "table"
    built_from: tuple[str, ...] = field(default=(), repr=False)

    @property
    def full_name(self) -> str:
        return full_name(self.schema, self.name)


def full_name(schema: str, name: str) -> str:
    return f"{schema}.{name}" if schema else name


def named(tables: Iterable[Table], name: str) -> Table:
    """Find a table by name, with or without its schema and in any letter case, unless that fits several."""
    tables, bare = list(tables), name.replace('"', "").strip()
    found = (
        [each for each in tables if each.full_name in (name, bare)]
        or [each for each in tables if each.full_name.casefold() == bare.casefold()]
        or [each for each in tables if each.name.casefold() == bare.casefold()]
    )
    if len(found) == 1:
        return found[0]
    if found:
        raise WarehouseError(f"{name!r} may be {' or '.join(each.full_name for each in found[:10])}. Name its schema.")
    by_name = {each.name.casefold(): each.full_name for each in tables}
    near = [by_name[each] for each in get_close_matches(bare.rpartition(".")[2].casefold()[:200], by_name)]
    advice = f"Did you mean {' or '.join(near)}?" if near else "Find one with search_tables."
    if 0 < len(tables) <= _FEW_TABLES:
        advice += f" The tables are {', '.join(each.full_name for each in tables)}."
    raise WarehouseError(f"There is no table {name!r:.200} that you may read. {advice}")


def documented(live: Sequence[Table], models: Sequence[Table]) -> list[Table]:
    """Add dbt's documentation to the live tables. The database alone says what exists and who may read it."""
    exact = {each.full_name.casefold(): each for each in models}
    # A manifest compiled for another target has other schemas, so a name that is unique on both sides will do.
    ours, theirs = _uniquely_named(live), _uniquely_named(models)
    alike = {table.full_name: theirs.get(name) for name, table in ours.items()}
    pairs = [(table, exact.get(table.full_name.casefold()) or alike.get(table.full_name)) for table in live]
    names = {model.full_name: table.full_name for table, model in pairs if model}
    return [_merged(table, model, names) if model else table for table, model in pairs]


def _uniquely_named(tables: Sequence[Table]) -> dict[str, Table]:
    counts = Counter(each.name.casefold() for each in tables)
    return {name: each for each in tables if counts[name := each.name.casefold()] == 1}


def _merged(table: Table, model: Table, names: dict[str, str]) -> Table:
    meanings = {each.name.casefold(): each.description for each in model.columns}
    links = [replace(each, table=names[each.table]) for each in model.links if each.table in names]
    return replace(
        table,
        columns=tuple(replace(x, description=meanings.get(x.name.casefold()) or x.description) for x in table.columns),
        description=model.description or table.description,
        keys=table.keys or model.keys,
        links=tuple(dict.fromkeys([*table.links, *links])),
        layer=model.layer,
        built_from=tuple(names[each] for each in model.built_from if each in names),
    )
