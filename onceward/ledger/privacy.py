"""Which runs have acted as one person, and so hold what only that person may see. It holds for a whole tree."""

from sqlalchemy import ColumnElement, Connection, exists, select

from onceward.ledger import schema
from onceward.ledger.database import insert_new
from onceward.ledger.rows import RunRow

_private = schema.private_runs.c


def mark_private(connection: Connection, run: RunRow, owner: str) -> None:
    insert_new(connection, schema.private_runs, {"root_id": run.root_id, "tenant": run.tenant, "owner": owner})


def owner_of(connection: Connection, run: RunRow) -> str | None:
    owner: str | None = connection.scalar(select(_private.owner).where(_private.root_id == run.root_id))
    return owner


def visible_to(viewer: str, root_id: ColumnElement[str]) -> ColumnElement[bool]:
    """A condition on any table that names each row's first ancestor."""
    return ~exists().where(_private.root_id == root_id, _private.owner != viewer)
