"""The shop's own FastAPI service, with Onceward's webhooks, console and API mounted in it."""

from fastapi import FastAPI, HTTPException

from .app import app, shop
from .lost_parcel import lost_parcel

api = FastAPI(lifespan=app.lifespan)
api.mount("/agents", app.asgi())


@api.get("/orders/{order}/refund")
def refund_of(order: str) -> dict[str, object]:
    if (run := app.find(lost_parcel, order)) is None:
        raise HTTPException(404, "Nobody has reported this order's parcel lost.")
    return {"outcome": run.output, "waiting_for": run.waiting_for, "notes": shop.notes_on(order)}
