"""The warehouse as an MCP server. Each operation is one tool, and every tool is a read."""

import json
import logging
import time
from abc import abstractmethod
from dataclasses import asdict, replace
from typing import Any

from anyio import to_thread
from mcp import types
from mcp.server import Server
from pydantic import BaseModel, Field, ValidationError

from connectors.warehouse import settings
from connectors.warehouse.errors import RefusedQueryError, WarehouseError
from connectors.warehouse.statements import check, quoted
from connectors.warehouse.tables import Table, named
from connectors.warehouse.warehouse import Warehouse, open_warehouse

JsonObject = dict[str, Any]

_COLUMNS_IN_A_MATCH = 30
_MAX_VALUES = 50

logger = logging.getLogger("warehouse")


async def _list_tools(ctx: object, params: object) -> types.ListToolsResult:
    hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
    return types.ListToolsResult(
        tools=[
            types.Tool(name=name, description=each.__doc__, input_schema=each.model_json_schema(), annotations=hints)
            for name, each in OPERATIONS.items()
        ]
    )


async def _call_tool(ctx: object, params: types.CallToolRequestParams) -> types.CallToolResult:
    if (kind := OPERATIONS.get(params.name)) is None:
        return _refusal(f"There is no tool {params.name!r}. Use one of {', '.join(OPERATIONS)}.")
    try:
        operation = kind.model_validate(params.arguments or {})
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return _refusal(f"The arguments for {params.name!r} are not valid: {problems}.")
    logger.info("%s %s", params.name, json.dumps(operation.model_dump()))
    try:
        return await to_thread.run_sync(_answer, operation)
    except WarehouseError as error:
        return _refusal(str(error))


class WarehouseOperation(BaseModel, extra="forbid"):
    tenant: str = "default"
    asker: str | None = Field(None, description="Whose login is used. The server believes it.")

    @abstractmethod
    def run(self, warehouse: Warehouse) -> JsonObject: ...


class Login(WarehouseOperation):
    """Say whether the asker has a login of their own, and so may see what others may not."""

    def run(self, warehouse: Warehouse) -> JsonObject:
        return {"personal": settings.has_own_login(self.tenant, self.asker)}


class SearchTables(WarehouseOperation):
    """Find the tables, and the agreed queries, that suit a question."""

    query: str
    limit: int = Field(10, ge=1, le=20)

    def run(self, warehouse: Warehouse) -> JsonObject:
        tables = {each.full_name: each for each in warehouse.tables}
        hits = warehouse.search(self.query, self.limit)
        return {
            "dialect": warehouse.dialect,
            "searched": len(tables),
            "notes": warehouse.notes,
            "definitions": list(map(asdict, warehouse.definitions(self.query))),
            "tables": [_summarize_table(tables[hit.name]) | {"weak": hit.weak} for hit in hits],
        }


class DescribeTable(WarehouseOperation):
    """Give a table's columns with their types and meanings, its keys, its joins and what it is built from."""

    table: str

    def run(self, warehouse: Warehouse) -> JsonObject:
        table = named(warehouse.tables, self.table)
        return _summarize_table(table) | {
            "description": table.description,
            "columns": [f"{x.name} {x.type}: {x.description}".strip(" :") for x in table.columns],
            "joins": [
                " AND ".join(
                    f"{each.full_name}.{a} = {link.table}.{b}" for a, b in zip(link.columns, link.to, strict=False)
                )
                for each in warehouse.tables
                for link in each.links
                if table.full_name in (each.full_name, link.table)
            ],
            "built_from": table.built_from,
        }


class LookUpValues(WarehouseOperation):
    """List a column's commonest values as they are stored, with their counts."""

    table: str
    column: str
    containing: str = Field("", max_length=200, pattern="^[^\\x00]*$")

    def run(self, warehouse: Warehouse) -> JsonObject:
        table = named(warehouse.tables, self.table)
        names = [each.name for each in table.columns]
        if not (
            found := [x for x in names if x == self.column] or [x for x in names if x.lower() == self.column.lower()]
        ):
            raise WarehouseError(f"{table.full_name} has no column {self.column!r:.200}. It has {', '.join(names)}.")
        column, text = quoted(found[0]), self.containing.replace("'", "''")
        place = "instr" if warehouse.dialect == "sqlite" else "strpos"
        where = f" WHERE {place}(lower(CAST({column} AS text)), lower('{text}')) > 0" if text else ""
        sql = f"SELECT {column}, count(*) FROM {quoted(table.schema, table.name)}{where} GROUP BY 1 ORDER BY 2 DESC, 1"
        read = warehouse.database.read(sql, replace(settings.limits(), rows=_MAX_VALUES))
        return {"sql": sql, "values": read.rows, "more": bool(read.cut)}


class RunSql(WarehouseOperation):
    """Run one SELECT. With dry_run, check it and give its plan without running it."""

    sql: str = Field(max_length=50_000)
    dry_run: bool = False

    def run(self, warehouse: Warehouse) -> JsonObject:
        database, limits = warehouse.database, settings.limits()
        checked = asdict(check(self.sql, database.dialect, warehouse.tables))
        try:
            if self.dry_run:
                plan = database.read(f"{database.explain} {self.sql}", replace(limits, rows=200))
                return checked | {"plan": [row[-1] for row in plan.rows]}
            start = time.monotonic()
            read = database.read(self.sql, limits)
        except RefusedQueryError as error:
            used = [_summarize_table(each) for each in warehouse.tables if each.full_name in checked["tables"]]
            columns = "".join(f" {each['name']} has {each['columns']}." for each in used)
            remedy = f"Correct it, with only {database.dialect}'s syntax and functions, and run it again."
            raise WarehouseError(f"{error}{columns} {remedy}") from None
        return checked | vars(read) | {"milliseconds": round(1000 * (time.monotonic() - start))}


def _summarize_table(table: Table) -> JsonObject:
    names = [each.name for each in table.columns]
    more = len(names) - _COLUMNS_IN_A_MATCH
    return {
        "name": table.full_name,
        "layer": table.layer,
        "description": " ".join(table.description.split())[:300],
        "one_row_for_each": table.keys[0] if table.keys else None,
        "columns": ", ".join(names[:_COLUMNS_IN_A_MATCH]) + (f" and {more} more" if more > 0 else ""),
    }


OPERATIONS: dict[str, type[WarehouseOperation]] = {
    "login": Login,
    "search_tables": SearchTables,
    "describe_table": DescribeTable,
    "look_up_values": LookUpValues,
    "run_sql": RunSql,
}


def _answer(operation: WarehouseOperation) -> types.CallToolResult:
    answer = operation.run(open_warehouse(settings.sources(operation.tenant, operation.asker)))
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(answer))])


def _refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


server = Server("warehouse", on_list_tools=_list_tools, on_call_tool=_call_tool)
