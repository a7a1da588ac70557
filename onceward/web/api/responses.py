"""The API's responses that are not views themselves: pages, receipts and problems."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from onceward.app.views import ApprovalView, Reason, RunSummary, Status, TimelineEntry, View, Write


class Problem(View):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


class RunPage(View):
    items: list[RunSummary]
    next_cursor: str | None


class ApprovalPage(View):
    items: list[ApprovalView]
    next_cursor: str | None


class FileResponse(View):
    path: str
    size: int
    digest: str
    """SHA-256."""


class FilePage(View):
    items: list[FileResponse]
    next_cursor: str | None


class FactPage(View):
    items: list[TimelineEntry]
    next_after: int
    """The `after` of the next request."""
    more: bool
    """Further facts are there already."""
    ended: bool
    """The run has ended, and these are its last facts."""
    status: Status
    waiting_for: list[Reason]
    draft: str
    """What the model has written so far of its next reply."""


class ReceiptResponse(View):
    run: RunSummary
    voided: list[str]
    """The ids of calls that will now never run."""
    dispatched: list[Write]
    """The latest 100 writes that had been sent. Only an undo takes one back."""


class UndoReceipt(View):
    run: RunSummary
    undoing: list[Write]
    """In the order in which they will be undone."""


class CallReceipt(View):
    call_id: str
    run_id: str


class Resolution(CallReceipt):
    sender: str | None
    """Which worker may still send it. Unless this is null, the answer is recorded but waits."""
    needs_worker_gone: bool


class AgentResponse(View):
    name: str
    description: str
    input_schema: dict[str, Any] | None
    """JSON Schema; null for any JSON."""
    output_schema: dict[str, Any] | None


class AgentList(View):
    items: list[AgentResponse]


class _Identified(Protocol):
    id: str


_Listed = TypeVar("_Listed", bound=_Identified)


def page(found: Sequence[_Listed], limit: int, view: Callable[[_Listed], View]) -> dict[str, Any]:
    """`found` has more than `limit` items if there is a next page."""
    cursor = found[limit - 1].id if len(found) > limit else None
    return {"items": [view(each) for each in found[:limit]], "next_cursor": cursor}
