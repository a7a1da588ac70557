"""The model's text while it streams. It is no fact, and is written only while somebody is watching."""

from sqlalchemy import select, update

from onceward.base.serialization import decode, encode
from onceward.ledger import schema
from onceward.ledger.database import Database, insert_new
from onceward.ledger.rows import RunRow

_WATCH = 30

_drafts = schema.drafts.c


def write_draft(database: Database, run: RunRow, text: str) -> bool:
    """Store the text so far. False if nobody is watching."""
    with database.read() as connection:
        watched_until = connection.scalar(select(_drafts.watched_until).where(_drafts.run_id == run.id))
        if text and (watched_until or 0) < database.now(connection):
            return False
    with database.write() as connection:
        connection.execute(update(schema.drafts).where(_drafts.run_id == run.id).values(seq=run.seq, text=encode(text)))
    return True


def read_draft(database: Database, run: RunRow) -> str:
    """What the model has written since the run's last fact. Reading it counts as watching."""
    with database.read() as connection:
        row = connection.execute(select(schema.drafts).where(_drafts.run_id == run.id)).first()
        now = database.now(connection)
    if row is None or row.watched_until < now + _WATCH / 2:
        with database.write() as connection:
            empty = {"run_id": run.id, "tenant": run.tenant, "seq": 0, "text": encode(""), "watched_until": 0}
            insert_new(connection, schema.drafts, empty)
            connection.execute(update(schema.drafts).where(_drafts.run_id == run.id).values(watched_until=now + _WATCH))
    return str(decode(row.text)) if row and row.seq == run.seq else ""
