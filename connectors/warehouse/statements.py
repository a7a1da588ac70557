"""Checks a query before it is sent: its tables and columns, and joins that would inflate a total.

This is for clear messages. What keeps a query read-only is the database.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope

from connectors.warehouse.errors import WarehouseError
from connectors.warehouse.tables import Table, full_name, named

_CHANGES = (exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command)

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # It warns of each statement that it takes for a bare command.

ColumnRef = tuple[str, str]
"""A source's alias and a column, in lower case."""
Equation = tuple[ColumnRef, set[str]]
"""A column, and the sources that determine its value."""


@dataclass(frozen=True)
class CheckedQuery:
    tables: list[str]
    warnings: list[str]


def check(sql: str, dialect: str, tables: Sequence[Table]) -> CheckedQuery:
    try:
        query = normalize_identifiers(_parse_select(sql, dialect), dialect=dialect)
        used: dict[str, Table] = {}
        for scope in traverse_scope(query):
            for source in scope.sources.values():
                if isinstance(source, exp.Table) and source.name:
                    schema = "" if dialect == "sqlite" and source.db == "main" else source.db
                    table = source.meta["table"] = named(tables, full_name(schema, source.name))
                    used[table.full_name] = table
        warnings = repeated_rows(query)
    except (SqlglotError, RecursionError) as error:
        raise WarehouseError(f"This cannot be read as {dialect} SQL: {str(error).splitlines()[0]:.300}") from None
    if dialect == "sqlite":
        _check_quoted_names(query, used.values())
    return CheckedQuery(sorted(used), warnings)


def quoted(*names: str) -> str:
    return ".".join(exp.to_identifier(name, quoted=True).sql() for name in names if name)


def _parse_select(sql: str, dialect: str) -> exp.Expr:
    if "\0" in sql:
        raise WarehouseError("SQL cannot hold a NUL character.")
    found = [each for each in sqlglot.parse(sql, dialect) if each and not isinstance(each, exp.Semicolon)]
    if len(found) != 1:
        raise WarehouseError(f"Send one statement, not {len(found)}.")
    if not isinstance(found[0], exp.Query | exp.Values) or found[0].find(*_CHANGES):
        raise WarehouseError("The warehouse is read-only. Send a SELECT that changes, creates and locks nothing.")
    return found[0]


def _check_quoted_names(query: exp.Expr, tables: Iterable[Table]) -> None:
    """SQLite takes a double-quoted name that it does not know for text, so a misspelt column would sum to 0."""
    known = {column.name.lower() for table in tables for column in table.columns}
    known |= {each.alias.lower() for each in query.find_all(exp.Alias)}
    known |= {name.name.lower() for each in query.find_all(exp.TableAlias) for name in each.columns}
    for column in query.find_all(exp.Column):
        if not column.table and column.this.args.get("quoted") and column.name.lower() not in known:
            raise WarehouseError(f"There is no column {column.name!r:.200}. If it is text, put it in single quotes.")


def repeated_rows(query: exp.Expr) -> list[str]:
    """Warn of totals that a join may inflate, where keys are known. Each table has its `Table` in `meta`."""
    return list(dict.fromkeys(warning for scope in traverse_scope(query) for warning in _Join(scope).warnings()))


class _Join:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._tables: dict[str, Table] = {}
        self._columns: dict[str, set[str]] = {}
        for alias, (_, source) in scope.selected_sources.items():
            if isinstance(source, Scope):
                self._columns[alias] = {each.lower() for each in getattr(source.expression, "named_selects", ())}
            elif table := source.meta.get("table"):
                self._tables[alias] = table
                self._columns[alias] = {each.name.lower() for each in table.columns}

    def warnings(self) -> Iterator[str]:
        equations = list(self._equations())
        for total in self._scope.find_all(exp.Sum, exp.Avg):
            if total.find(exp.Distinct) or not (summed := set().union(*map(self._sources, _values(total.this)))):
                continue
            if many := self._matching_many(summed, equations):
                own = " and ".join(sorted(self._tables[x].name if x in self._tables else x for x in summed))
                yield (
                    f"{total.sql():.200} may count a row of {own} more than once, because the join can match it to "
                    f"many rows of {many[0].name}. Use a column of {many[0].name}, or aggregate before joining."
                )

    def _matching_many(self, summed: set[str], equations: list[Equation]) -> list[Table]:
        """List the tables in which one row of `summed` may match many rows."""
        left = {alias: table for alias, table in self._tables.items() if table.keys and alias not in summed}
        while True:
            known = {place for place, sources in equations if not sources & left.keys()}
            matching_one = [
                alias
                for alias, table in left.items()
                if any(all((alias, column.lower()) in known for column in key) for key in table.keys)
            ]
            if not matching_one:
                joined = {alias for (alias, _), sources in equations if sources - left.keys()}
                return [left[alias] for alias in sorted(left, key=lambda alias: alias not in joined)]
            for alias in matching_one:
                del left[alias]

    def _equations(self) -> Iterator[Equation]:
        select = self._scope.expression
        conditions = [where.this] if (where := select.args.get("where")) else []
        aliases = list(self._columns)
        for join in select.args.get("joins") or ():
            conditions += [join.args["on"]] if join.args.get("on") else []
            if (alias := join.alias_or_name) in aliases:
                shared = {each.name.lower() for each in join.args.get("using") or ()}
                for other in aliases[: aliases.index(alias)]:
                    for column in self._columns[other] & (self._columns[alias] if join.method else shared):
                        yield from (((alias, column), {other}), ((other, column), {alias}))
        for condition in conditions:
            if isinstance(condition := condition.unnest(), exp.And):
                conditions += condition.flatten()
            elif isinstance(condition, exp.EQ):
                for one, other_side in ((condition.left, condition.right), (condition.right, condition.left)):
                    if isinstance(one, exp.Column):
                        yield from (((x, one.name.lower()), self._sources(other_side)) for x in self._sources(one))
        # Within one group, a column that is grouped by has one value.
        for each in group.expressions if (group := select.args.get("group")) else ():
            if each.is_int and isinstance(select, exp.Select) and 0 < int(each.name) <= len(select.selects):
                each = select.selects[int(each.name) - 1].unalias()
            if isinstance(each, exp.Column):
                yield from (((alias, each.name.lower()), set()) for alias in self._sources(each))

    def _sources(self, expression: exp.Expr) -> set[str]:
        return {
            alias
            for column in expression.find_all(exp.Column)
            for alias, names in self._columns.items()
            if (alias == column.table if column.table else column.name.lower() in names)
        }


def _values(expression: exp.Expr) -> list[exp.Expr]:
    """List the expressions that are added up: for a CASE, its results and not its conditions."""
    if isinstance(expression, exp.Case):
        return [
            each for each in (*(x.args["true"] for x in expression.args["ifs"]), expression.args.get("default")) if each
        ]
    return [expression]
