"""Refunds an order whose parcel is lost, and takes the refund back if the parcel turns up within three days."""

from base64 import b64decode

from pydantic import BaseModel
from sqlalchemy import insert, select

from onceward import (
    Approval,
    Context,
    Delivery,
    Denied,
    Expired,
    Failed,
    Flow,
    Keyed,
    Read,
    Signal,
    Start,
    ToolError,
    Transactional,
    Webhook,
    tool,
    workflow,
)

from .bank import Transfer
from .receipt import check_receipt, list_attachments
from .shop import Shop, notes, orders


class Reply(BaseModel):
    parcel_arrived: bool


class Order(BaseModel):
    id: str
    customer: str
    cents: int


def on_helpdesk_event(delivery: Delivery) -> Start | Signal | None:
    """The order's id is the run's key, so an order has one run, and a reply finds it."""
    match delivery.json:
        case {"type": "parcel.lost", "order": order}:
            files = {name: b64decode(data) for name, data in delivery.json.get("attachments", {}).items()}
            return Start(order, key=order, files=files)
        case {"type": "customer.replied", "order": order, "parcel_arrived": arrived}:
            return Signal(order, "reply", Reply(parcel_arrived=arrived))
    return None


@tool(effect=Read())
def find_order(ctx: Context[Shop], order: str) -> Order:
    """Look up an order."""
    with ctx.deps.database.connect() as connection:
        row = connection.execute(select(orders).where(orders.c.id == order)).mappings().first()
    if row is None:
        raise ToolError(f"There is no order {order}.")
    return Order(**row)


@tool(effect=Transactional(lambda shop: shop.database))
def note(ctx: Context, order: str, text: str) -> None:
    """Add a note to an order."""
    ctx.transaction.execute(insert(notes).values(order=order, text=text))


@tool(effect=Keyed())
def reverse(ctx: Context[Shop], result: Transfer) -> Transfer:
    """Take a refund back."""
    return ctx.deps.bank.reverse(result, key=ctx.idempotency_key)


@tool(
    title=lambda args: f"Refund {args.cents / 100:.2f} to {args.customer} for {args.order}",
    effect=Keyed(),
    identity=lambda ctx, args: args.order,  # An order is refunded once, whichever run asks.
    approval=Approval("finance", when=lambda ctx, args: args.cents > 100_00 or args.doubt is not None),
    undo=reverse,
)
def refund(ctx: Context[Shop], order: str, customer: str, cents: int, doubt: str | None = None) -> Transfer:
    """Refund an order. `doubt` is for finance to read."""
    return ctx.deps.bank.pay(customer, cents, key=ctx.idempotency_key)


async def doubt_about_receipt(flow: Flow, order: Order) -> str | None:
    """The model's doubt can add finance's approval to a refund, and can never remove it."""
    if not (paths := await flow.call(list_attachments)):
        return None
    try:
        return (await flow.run(check_receipt, order.model_dump_json(), files=paths)).doubt
    except Failed:
        return "The receipt could not be checked."


@workflow(
    title=lambda order_id: f"Lost parcel {order_id}",
    tools=[find_order, list_attachments, check_receipt, note, refund],
    webhooks=[Webhook("helpdesk", handle=on_helpdesk_event)],
)
async def lost_parcel(flow: Flow, order_id: str) -> str:
    order = await flow.call(find_order, order_id)
    doubt = await doubt_about_receipt(flow, order)
    try:
        await flow.call(refund, order.id, order.customer, order.cents, doubt)  # May wait days for finance.
    except (Denied, Expired):
        await flow.call(note, order.id, "The refund was not approved.")
        return "declined"
    await flow.call(note, order.id, "The parcel is lost, so the order was refunded.")

    try:
        reply = await flow.receive("reply", Reply, timeout="3d")
    except Expired:
        return "refunded"
    if not reply.parcel_arrived:
        return "refunded"

    await flow.undo()
    await flow.call(note, order.id, "The parcel arrived, so the refund was reversed.")
    return "reversed"
