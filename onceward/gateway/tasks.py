"""A call as an MCP task: part of the protocol in 2025-11-25, and an extension since 2026-07-28.

A task's id is the call's, so any process can answer for it. It is never `input_required`: the client cannot approve.
"""

from typing import Any

from onceward.app.keyless import Answer
from onceward.base.serialization import plain
from onceward.gateway.results import waiting_text

EXTENSION = "io.modelcontextprotocol/tasks"
CORE_VERSION = "2025-11-25"
CORE_CAPABILITY: dict[str, Any] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
RELATED_TASK = "io.modelcontextprotocol/related-task"

POLL_SECONDS = 2


def task_of(answer: Answer, public_url: str | None, version: str) -> dict[str, Any]:
    result, is_core = answer.result, version == CORE_VERSION
    if answer.is_open:
        status = "working"
    elif answer.cancelled and result.status == "not_run":
        status = "cancelled"
    else:  # The extension keeps "failed" for errors of the protocol.
        status = "failed" if is_core and result.status != "done" else "completed"
    message = waiting_text(answer, public_url) if answer.is_open else result.error
    unit = "" if is_core else "Ms"
    return {
        "taskId": result.id,
        "status": status,
        **({"statusMessage": message} if message else {}),
        "createdAt": plain(answer.created_at),
        "lastUpdatedAt": plain(answer.updated_at),
        f"ttl{unit}": None,
        f"pollInterval{unit}": POLL_SECONDS * 1000,
    }
