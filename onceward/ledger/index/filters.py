"""The filters of each list. Python's keywords, the API's parameters, the command line's options and the console's
addresses are all made from these. One that is left out, or None, keeps everything.
"""

from datetime import date, datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from onceward.ledger.index.rows import Outcome
from onceward.state.decide import Reason, Status

Moment = str | datetime | date | timedelta

_MOMENT = "a day in UTC such as 2030-01-31, an RFC 3339 time, or an age such as 7d"
_Since = Annotated[Moment | None, Field(description=f"From then on: {_MOMENT}.")]
_Until = Annotated[Moment | None, Field(description="Up to then, in the same forms. A day is included whole.")]
_Agent = Annotated[str | None, Field(description="Only this agent's.")]
_Tool = Annotated[str | None, Field(description="Only calls of this tool.")]
_AskedBy = Annotated[str | None, Field(description="Only those that this person asked for.")]
_Run = Annotated[str | None, Field(description="Only those of this run and its descendants.")]
_Search = Annotated[
    str | None, Field(description="Words that must all be found: of an id, key, title, person, date or value.")
]


class RunFilter(TypedDict, total=False):
    search: _Search
    agent: _Agent
    status: Annotated[Status | None, Field(description="Only those with this status.")]
    waiting_for: Annotated[Reason | None, Field(description="Only those that wait for this themselves.")]
    needs_person: Annotated[
        bool | None, Field(description="Only those that are stuck, over budget, asking or unsure of a write.")
    ]
    trouble: Annotated[
        bool | None,
        Field(description="Only those that failed, timed out or are stuck, or hold a write or child that went wrong."),
    ]
    started_by: Annotated[str | None, Field(description="Only those that act for this person.")]
    parent: Annotated[str | None, Field(description="Only the children of this run.")]
    children: Annotated[bool | None, Field(description="Whether child runs are listed. By default they are.")]
    since: _Since
    until: _Until
    sort: Annotated[Literal["newest", "oldest", "updated", "cost"] | None, Field(description="Default: newest.")]


class ApprovalFilter(TypedDict, total=False):
    search: _Search
    agent: _Agent
    tool: _Tool
    role: Annotated[str | None, Field(description="Only those that were put to this role.")]
    asked_by: _AskedBy
    run_id: _Run
    since: _Since
    until: _Until
    sort: Annotated[Literal["oldest", "newest", "expiring"] | None, Field(description="Default: oldest.")]


class EffectFilter(TypedDict, total=False):
    search: _Search
    agent: _Agent
    tool: _Tool
    outcome: Annotated[Outcome | None, Field(description="Only those with this outcome.")]
    asked_by: _AskedBy
    approved_by: Annotated[str | None, Field(description="Only those that this person approved.")]
    run_id: _Run
    since: _Since
    until: _Until
    sort: Annotated[Literal["newest", "oldest"] | None, Field(description="Default: newest.")]


class UsageFilter(TypedDict, total=False):
    agent: _Agent
    since: Annotated[Moment | None, Field(description=f"The first day: {_MOMENT}. Default: the last 30 days.")]
    until: Annotated[Moment | None, Field(description="The last day, in the same forms. Default: today.")]
