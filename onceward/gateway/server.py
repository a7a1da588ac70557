"""The MCP server of one caller. It keeps nothing between requests."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.stdio import stdio_server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from onceward.app.keyless import Answer, KeylessCaller
from onceward.app.run import Run
from onceward.base.errors import ConflictError, InvalidInputError, NotAllowedError, NotFoundError, choices
from onceward.catalog.mcp.schemas import Schema
from onceward.definitions.effects import ToolError
from onceward.gateway import tasks, tools
from onceward.gateway.results import error_result, tool_result, value_result
from onceward.telemetry.errors import report

_INSTRUCTIONS = (
    "Writes through this server are recorded, happen once, and may wait for a person's approval. When one waits, "
    f"give the user its link, and later fetch its result with {tools.GET_RESULT}. You cannot approve it yourself."
)
_STDIO_SECONDS = 45  # Clients commonly give up after 60.
_REFUSALS = (InvalidInputError, NotFoundError, NotAllowedError, ConflictError, ToolError)

Request = ServerRequestContext[Any, Any]


class Gateway:
    def __init__(self, caller: KeylessCaller, timeout: float) -> None:
        """A call that is still under way after `timeout` seconds is answered with a way to get its result."""
        self._caller = caller
        self._timeout = timeout
        self.server: Server[Any] = Server(
            "onceward",
            version=version("onceward"),
            instructions=_INSTRUCTIONS,
            get_tool_input_schema=lambda _: None,  # Nothing here routes by headers, so no call need list the tools.
        )
        self.server.extensions[tasks.EXTENSION] = {}
        self.server.middleware.append(self._with_core_tasks)
        self.server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        for method, handler in {
            "tasks/get": self._get_task,
            "tasks/result": self._await_task,
            "tasks/update": self._update_task,
            "tasks/cancel": self._cancel_task,
        }.items():
            self.server.add_request_handler(method, types.GetTaskRequestParams, handler)

    async def _with_core_tasks(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """Adds the tasks of 2025-11-25, for which the SDK has types but no place."""
        params = ctx.params or {}
        if ctx.method == "tools/call" and ctx.protocol_version == tasks.CORE_VERSION and "task" in params:
            return await self._start_task(ctx, types.CallToolRequestParams.model_validate(params))
        result = await call_next(ctx)
        if ctx.method == "initialize" and isinstance(result, dict):
            result["capabilities"].pop("extensions", None)
            if result["protocolVersion"] == tasks.CORE_VERSION:
                result["capabilities"]["tasks"] = tasks.CORE_CAPABILITY
        return result

    async def _list_tools(self, request: Request, _: types.PaginatedRequestParams) -> types.ListToolsResult:
        with _as_protocol_error():
            found, missing = await asyncio.to_thread(self._caller.tools)
        listed = [types.Tool.model_validate(each) for each in tools.listing(found, is_whole=not missing)]
        for each in listed:
            if each.name != tools.SEARCH_TOOLS:
                each.execution = types.ToolExecution(task_support="optional")
        return types.ListToolsResult(tools=listed)

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> dict[str, Any]:
        with _as_protocol_error():
            try:
                if params.name == tools.SEARCH_TOOLS:
                    found = await asyncio.to_thread(self._caller.search, **_own_arguments(params))
                    return _complete(value_result(found))
                run, asked_again = await asyncio.to_thread(self._find_call, params)
                answer = await self._caller.wait(run, self._timeout)
            except _REFUSALS as error:
                return _complete(error_result(str(error)))  # As a result, so that the model sees it.
            if answer.is_open and _offers_tasks(request):
                return {"resultType": "task", **await self._task(request, answer)}
            return _complete(await self._result(answer, asked_again=asked_again))

    def _find_call(self, params: types.CallToolRequestParams) -> tuple[Run, bool]:
        """The call that a request means, and whether an earlier request made it."""
        name, args = params.name, params.arguments or {}
        if name == tools.GET_RESULT:
            return self._caller.find(_own_arguments(params)["call"]), False
        if name == tools.REPEAT_CALL:
            run, is_new = self._caller.repeat(_own_arguments(params)["call"])
            return run, not is_new
        if name == tools.CALL_TOOL:
            given = _own_arguments(params)
            name, args = given["name"], given.get("arguments", {})
        found, missing = self._caller.tools()
        listed = tools.by_listed_name(found)
        if (tool := listed.get(name) or next((each for each in found if each.name == name), None)) is None:
            away = "".join(f" The server {server!r} is not available: {why}" for server, why in missing.items())
            raise NotFoundError(f"There is no tool {name!r:.80}. {choices(name, listed)}{away}")
        run, is_new = self._caller.ask(tool.name, args)
        return run, not is_new

    async def _result(self, answer: Answer, *, asked_again: bool = False) -> dict[str, Any]:
        await asyncio.to_thread(self._caller.mark_answered, answer)
        return tool_result(answer, self._caller.public_url, asked_again=asked_again)

    async def _task(self, request: Request, answer: Answer) -> dict[str, Any]:
        task = tasks.task_of(answer, self._caller.public_url, request.protocol_version)
        if task["status"] in ("failed", "cancelled"):  # Clients do not go on to fetch the result of these.
            await asyncio.to_thread(self._caller.mark_answered, answer)
        return task

    async def _read_answer(self, params: types.GetTaskRequestParams, seconds: float = 0) -> Answer:
        return await self._caller.wait(await asyncio.to_thread(self._caller.find, params.task_id), seconds)

    async def _start_task(self, request: Request, params: types.CallToolRequestParams) -> dict[str, Any]:
        with _as_protocol_error():
            run, _ = await asyncio.to_thread(self._find_call, params)
            return {"task": await self._task(request, await self._caller.wait(run, tasks.POLL_SECONDS))}

    async def _get_task(self, request: Request, params: types.GetTaskRequestParams) -> dict[str, Any]:
        with _as_protocol_error():
            task = await self._task(request, answer := await self._read_answer(params))
            if task["status"] == "completed" and request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                task["result"] = _complete(await self._result(answer))
            return task

    async def _await_task(self, request: Request, params: types.GetTaskRequestParams) -> dict[str, Any]:
        """Answer only once the task ends, as the protocol requires. An HTTP request cannot wait, and gives up."""
        give_up_at = time.monotonic() + self._timeout
        with _as_protocol_error():
            while (answer := await self._read_answer(params)).is_open:
                if request.request is not None and time.monotonic() > give_up_at:
                    raise ConflictError(f"{params.task_id} has no result yet. Poll it with tasks/get.")
                await asyncio.sleep(tasks.POLL_SECONDS / 4)
            # A client that asked again was given the same task, so this is where it can be told.
            asked_again = not await asyncio.to_thread(self._caller.mark_answered, answer)
            result = tool_result(answer, self._caller.public_url, asked_again=asked_again)
        result["_meta"][tasks.RELATED_TASK] = {"taskId": params.task_id}
        return result

    async def _update_task(self, request: Request, params: types.GetTaskRequestParams) -> dict[str, Any]:
        """No task asks for input, so whatever this carries is ignored."""
        with _as_protocol_error():
            await self._read_answer(params)
        return {}

    async def _cancel_task(self, request: Request, params: types.GetTaskRequestParams) -> dict[str, Any]:
        with _as_protocol_error():
            if (before := await self._read_answer(params)).is_open:
                await asyncio.to_thread(self._caller.withdraw, before.result.run)
            task = await self._task(request, after := await self._read_answer(params, self._timeout))
            if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return {}
            if not before.is_open or task["status"] != "cancelled":
                raise ConflictError(f"It is too late to cancel {params.task_id}, which is {after.result.status}.")
            return task


def serve_stdio(caller: KeylessCaller, out: TextIO) -> None:
    """Serve MCP until the client closes standard input."""

    async def serve() -> None:
        server = Gateway(caller, _STDIO_SECONDS).server
        async with stdio_server(stdout=anyio.wrap_file(out)) as (read, write):
            await server.run(read, write, server.create_initialization_options())

    # The thread that reads the input inherits `daemon`. Otherwise a SIGTERM would leave the process waiting for it.
    serving = threading.Thread(target=asyncio.run, args=(serve(),), name="onceward-stdio", daemon=True)
    serving.start()
    serving.join()


def _own_arguments(params: types.CallToolRequestParams) -> dict[str, Any]:
    try:
        return dict(Schema(tools.OWN[params.name]["inputSchema"]).load(params.arguments or {}))
    except InvalidInputError as error:
        raise InvalidInputError(f"The arguments for {params.name!r} are not valid: {error}.") from None


def _offers_tasks(request: Request) -> bool:
    offered = request.session.client_capabilities
    is_modern = request.protocol_version in MODERN_PROTOCOL_VERSIONS
    return is_modern and offered is not None and tasks.EXTENSION in (offered.extensions or {})


def _complete(result: dict[str, Any]) -> dict[str, Any]:
    return result | {"resultType": "complete"}


@contextmanager
def _as_protocol_error() -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise MCPError(types.INVALID_PARAMS, str(error)) from None
    except Exception as error:
        report("An MCP request failed.", error=error)
        raise MCPError(types.INTERNAL_ERROR, "It could not be carried out just now. Asking again is safe.") from None
