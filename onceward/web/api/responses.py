"""The API's responses that are not views themselves: pages, receipts and problems."""

from typing import Any

from onceward.app.views import (
    ApprovalView,
    EffectView,
    ListedRun,
    Reason,
    RunSummary,
    Status,
    TimelineEntry,
    View,
    Write,
)


class Problem(View):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


class _Page(View):
    next_cursor: str | None
    previous_cursor: str | None
    total: int
    """How many fit the filters, on all pages."""


class RunPage(_Page):
    items: list[ListedRun]
    counts: dict[str, int]
    """Of each status, of `trouble`, of those that are no child (`top`) and of `all`, by the other filters."""


class ApprovalPage(_Page):
    items: list[ApprovalView]


class EffectPage(_Page):
    items: list[EffectView]
    counts: dict[str, int]
    """Of each outcome and of `all`, by the other filters."""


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
