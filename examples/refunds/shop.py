"""What the shop has of its own: a database with two orders in it, and a bank."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Column, Engine, Integer, MetaData, Table, Text, create_engine, insert, select

from .bank import Bank

metadata = MetaData()

orders = Table(
    "orders",
    metadata,
    Column("id", Text, primary_key=True),
    Column("customer", Text, nullable=False),
    Column("cents", Integer, nullable=False),
)

notes = Table(
    "notes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("order", Text, nullable=False),
    Column("text", Text, nullable=False),
)


@dataclass(frozen=True)
class Shop:
    """The tools get it as `ctx.deps`."""

    database: Engine
    bank: Bank

    def notes_on(self, order: str) -> list[str]:
        with self.database.connect() as connection:
            return list(connection.scalars(select(notes.c.text).where(notes.c.order == order)))


def open_shop(folder: Path) -> Shop:
    folder.mkdir(parents=True, exist_ok=True)
    engine = create_engine(f"sqlite:///{folder / 'shop.db'}")
    metadata.create_all(engine)
    with engine.begin() as connection:
        if not connection.scalar(select(orders)):
            connection.execute(insert(orders).values([("A-1", "Mira", 40_00), ("A-2", "Jon", 900_00)]))
    return Shop(engine, Bank(folder / "bank.db"))
