"""The shop's own database, with two orders in it."""

from pathlib import Path

from sqlalchemy import Column, Engine, Integer, MetaData, Table, Text, create_engine, insert, select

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


def open_shop(file: Path) -> Engine:
    engine = create_engine(f"sqlite:///{file}")
    metadata.create_all(engine)
    with engine.begin() as connection:
        if not connection.scalar(select(orders)):
            connection.execute(insert(orders).values([("A-1", "Mira", 40_00), ("A-2", "Jon", 900_00)]))
    return engine
