"""Reads the ERP's state for a bill, and saves the draft of its booking."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from connectors.erp import Bill, Booking, ErpState, PostedBill
from onceward import Context, ToolError

_Answer = TypeVar("_Answer", bound=BaseModel)


class _Standings(BaseModel):
    standings: list[ErpState]


class _Bills(BaseModel):
    bills: list[PostedBill]


def look_up(ctx: Context, bills: Sequence[Bill]) -> list[ErpState]:
    standings = _ask(ctx, "look_up", _Standings, bills=bills).standings if bills else []
    if len(standings) != len(bills):
        raise ToolError(f"The ERP's look_up gave {len(standings)} standings for {len(bills)} bills. Give one for each.")
    return standings


def find_posted(ctx: Context, documents: Sequence[str]) -> dict[str, PostedBill]:
    found = _ask(ctx, "find_bills", _Bills, documents=documents).bills if documents else []
    return {each.bill.document: each for each in found}


def dated_bills(ctx: Context, seller: str, tax_id: str | None) -> list[PostedBill]:
    """The seller's earlier dated bills. An ERP need not have this tool: a person is then asked for the date."""
    with suppress(ToolError):
        return _ask(ctx, "find_dated_bills", _Bills, seller=seller, tax_id=tax_id).bills
    return []


def exported(ctx: Context, export: str) -> Iterator[PostedBill]:
    skip = 0
    while page := _ask(ctx, "read_export", _Bills, export=export, skip=skip, limit=100).bills:
        yield from page
        skip += len(page)


def draft(ctx: Context, bill: Bill, booking: Booking, erp_state: ErpState) -> None:
    """The ERP posts only what was drafted, and only while its state is unchanged, so no change evades the policy."""
    ctx.read("erp.draft_bill", key=ctx.idempotency_key, bill=bill, booking=booking, version=erp_state.version)


def _ask(ctx: Context, tool: str, answer: type[_Answer], **arguments: Any) -> _Answer:
    try:
        return answer.model_validate(ctx.read(f"erp.{tool}", **arguments))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the answer"
        raise ToolError(f"The ERP's {tool} does not answer as the agent needs: {place}: {first['msg']}.") from None
