"""What a caller may send. Limits on text are checked by the app's methods: pydantic's would refuse a lone surrogate."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from onceward.app.approvals import MAX_REASON

LARGEST = 2**53 - 1

Count = Annotated[int, Field(ge=1, le=LARGEST)]
Position = Annotated[int, Field(ge=0, le=LARGEST)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$", description="SHA-256.")]
Note = Annotated[str, Field(json_schema_extra={"maxLength": MAX_REASON})]


class Body(BaseModel):
    # A misspelt `args` that was ignored would approve the original arguments.
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True, use_attribute_docstrings=True)


class UploadRequestBody(Body):
    digest: Digest
    size: Position
    """In bytes."""


class Uploaded(Body):
    path: str
    digest: Digest


class StartBody(Body):
    agent: str
    input: Any = None
    """Any JSON that the agent's input type accepts."""
    deadline: str | float | None = None
    """A duration such as "2h", seconds, or an RFC 3339 time."""
    uploads: list[Uploaded] = Field(default_factory=list)
    """Files that were PUT to the URLs from `POST /v1/uploads`."""


class CallBody(Body):
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)
    wait: Annotated[float, Field(ge=0, le=25)] = 20
    """How many seconds to wait for a call that is still at work. One that needs a person is answered at once."""


class SignalBody(Body):
    name: str
    value: Any = None


class SteerBody(Body):
    text: str
    uploads: list[Uploaded] = Field(default_factory=list)
    """Files that were PUT to the URLs from `POST /v1/uploads`."""


class CancelBody(Body):
    reason: Note | None = None


class UndoBody(Body):
    call_id: str | None = None
    """One write of the run or of a descendant. Default: all that have an undo."""
    reason: Note | None = None


class RetryBody(Body):
    pass


class ForkBody(Body):
    hop: Position | None = None
    """The fork goes on from just after it. Default: the latest."""
    message: str | None = None
    model: str | None = None


class BudgetBody(Body):
    """New totals, not amounts to add."""

    turns: Count | None = None
    tokens: Count | None = None
    dollars: Annotated[float, Field(gt=0)] | None = None


class ResolveBody(Body):
    outcome: Literal["done", "not_done", "failed"]
    """`not_done` has the write sent again; `failed` tells the model instead."""
    result: Any = None
    attempt: Count | None = None
    """How many sends you have looked into. Required once someone has answered for this call."""
    note: Note | None = None


class CompleteBody(Body):
    result: Any = None
    error: Note | None = None
    """In place of a result: the work did nothing, and why."""


class WorkerGoneBody(Body):
    note: Note | None = None
    """How you made sure."""


class PreviewBody(Body):
    args: dict[str, Any]
    """An edit, merged into the arguments."""


class ApproveBody(Body):
    args: dict[str, Any] | None = None
    """An edit, merged into the arguments."""
    confirm: str | None = None
    """The `digest` of the edit's preview. Without it, an edit that changes the preview is asked anew."""
    reason: Note | None = None


class DenyBody(Body):
    reason: Note | None = None


class Query(BaseModel):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)


class Paging(Query):
    cursor: str | None = None
    """A page's `next_cursor` or `previous_cursor`."""
    limit: int = Field(50, ge=1, le=200)


class Since(Query):
    after: Position = 0
    """The `seq` of the last fact that you have."""


class FactRange(Since):
    limit: int = Field(100, ge=1, le=1000)
