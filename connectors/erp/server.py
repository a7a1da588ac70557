"""The ERP as an MCP server. docs/examples/erp.md gives the contract, for a server that is to take its place."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyio import to_thread
from mcp import types
from mcp.server import Server, ServerRequestContext
from pydantic import BaseModel, Field, ValidationError

from connectors.database import Connections, home, shared_url
from connectors.erp import settings, upgrade
from connectors.erp.database import Erp, look_up, open_erp, post_bill
from connectors.erp.errors import ErpBusyError, ErpError
from connectors.erp.records import Bill, Draft, ErpState, Export, PostedBill, PostingResult
from connectors.tenants import DEFAULT_TENANT

KEY = "onceward/idempotency_key"
TENANT = "onceward/tenant"
NOT_DONE = "onceward/not_done"
RETRY = "onceward/retry"


class LookUp(BaseModel, extra="forbid"):
    """Find the suppliers, orders and posted bills that bear on each of these bills."""

    bills: list[Bill]


class Standings(BaseModel):
    standings: list[ErpState]


class DraftBill(Draft):
    """Say how a bill is to be booked if it is posted under this idempotency key. Nothing is posted."""

    key: str


class Drafted(BaseModel):
    drafted: bool = True


class PostBill(BaseModel, extra="forbid"):
    """Post a bill to the ERP, as it was drafted. One that does not match waits for approval."""

    bill: Bill


class FindBills(BaseModel, extra="forbid"):
    """Find the bills that were posted from these documents."""

    documents: list[str]


class FindDatedBills(BaseModel, extra="forbid"):
    """Find the latest bills with a printed date, of the one supplier that has this name or tax id."""

    seller: str
    tax_id: str | None = None


class ExportBills(BaseModel, extra="forbid"):
    """Mark the bills that are not yet exported as one export."""


class ReadExport(BaseModel, extra="forbid"):
    """A page of an export's bills, in the order of their posting."""

    export: str
    skip: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=100, ge=1, le=1000)


class Bills(BaseModel):
    bills: list[PostedBill]


def _look_up(erp: Erp, args: LookUp, key: object) -> Standings:
    return Standings(standings=[look_up(erp, bill) for bill in args.bills])


def _draft_bill(erp: Erp, args: DraftBill, key: object) -> Drafted:
    erp.save_draft(args.key, Draft(bill=args.bill, booking=args.booking, version=args.version))
    return Drafted()


def _post_bill(erp: Erp, args: PostBill, key: object) -> PostingResult:
    return post_bill(erp, args.bill, _required(key))


def _find_bills(erp: Erp, args: FindBills, key: object) -> Bills:
    return Bills(bills=list(filter(None, map(erp.find_bill, args.documents))))


def _find_dated_bills(erp: Erp, args: FindDatedBills, key: object) -> Bills:
    suppliers = erp.find_suppliers(args.seller, args.tax_id)
    return Bills(bills=erp.dated_bills(suppliers[0].id) if len(suppliers) == 1 else [])


def _export_bills(erp: Erp, args: ExportBills, key: object) -> Export:
    return erp.export(_required(key))


def _read_export(erp: Erp, args: ReadExport, key: object) -> Bills:
    return Bills(bills=erp.exported(args.export, args.skip, args.limit))


def _required(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise ErpError(f"The request has no idempotency key. Send one in _meta, as {KEY!r}.")
    return key


@dataclass(frozen=True)
class _Tool:
    arguments: type[BaseModel]
    answer: type[BaseModel]
    run: Callable[[Erp, Any, object], BaseModel]
    read_only: bool = False


_TOOLS = {
    "look_up": _Tool(LookUp, Standings, _look_up, read_only=True),
    "draft_bill": _Tool(DraftBill, Drafted, _draft_bill),
    "post_bill": _Tool(PostBill, PostingResult, _post_bill),
    "find_bills": _Tool(FindBills, Bills, _find_bills, read_only=True),
    "find_dated_bills": _Tool(FindDatedBills, Bills, _find_dated_bills, read_only=True),
    "export_bills": _Tool(ExportBills, Export, _export_bills),
    "read_export": _Tool(ReadExport, Bills, _read_export, read_only=True),
}


async def _list_tools(ctx: object, params: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=name,
                description=tool.arguments.__doc__,
                input_schema=tool.arguments.model_json_schema(),
                output_schema=tool.answer.model_json_schema(mode="serialization"),
                annotations=types.ToolAnnotations(
                    read_only_hint=tool.read_only, destructive_hint=False, idempotent_hint=True, open_world_hint=False
                ),
            )
            for name, tool in _TOOLS.items()
        ]
    )


async def _call_tool(ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
    if (tool := _TOOLS.get(params.name)) is None:
        return _refusal(f"There is no tool {params.name!r}. Use one of {', '.join(_TOOLS)}.")
    try:
        args = tool.arguments.model_validate(params.arguments or {})
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return _refusal(f"The arguments for {params.name!r} are not valid: {problems}.")
    work = partial(_in_transaction, tool, args, dict(ctx.meta or {}), ctx.lifespan_context)
    try:
        # A read of SQLite waits for no lock and no network, and costs less than handing it to a thread.
        is_quick = tool.read_only and shared_url().get_backend_name() == "sqlite"
        answer = work() if is_quick else await to_thread.run_sync(work)
    except ErpError as error:
        return _refusal(str(error), retry=isinstance(error, ErpBusyError))
    return types.CallToolResult(
        content=[types.TextContent(text=answer.model_dump_json())], structured_content=answer.model_dump(mode="json")
    )


def _in_transaction(tool: _Tool, args: BaseModel, meta: dict[str, Any], kept: Connections) -> BaseModel:
    tenant, url = meta.get(TENANT, DEFAULT_TENANT), shared_url()
    if not isinstance(tenant, str) or not tenant.isprintable() or not tenant:
        raise ErpError(f"The request's {TENANT!r} in _meta must be the name of a tenant.")
    upgrade.move_bills(home() / upgrade.FILE, url)
    with open_erp(url, settings.folder(), tenant, writes=not tool.read_only, kept=kept) as erp:
        return tool.run(erp, args, meta.get(KEY))


def _refusal(text: str, *, retry: bool = False) -> types.CallToolResult:
    """Only for what is known to have changed nothing. Any other failure leaves the outcome open for the caller."""
    return types.CallToolResult(
        content=[types.TextContent(text=text)], is_error=True, _meta={NOT_DONE: True, RETRY: retry}
    )


@asynccontextmanager
async def _lifespan(server: object) -> AsyncIterator[Connections]:
    with closing(Connections()) as kept:
        yield kept


server = Server("erp", lifespan=_lifespan, on_list_tools=_list_tools, on_call_tool=_call_tool)
