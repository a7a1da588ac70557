"""Alembic migrations. Alembic itself is imported only when the schema is behind."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

VERSION_TABLE = "onceward_version"
HEAD = "0003"
_ADVISORY_LOCK = 0x6F6E6365


def version(connection: Connection) -> str:
    """Empty for a new database."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return ""
    return connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or ""


def upgrade(connection: Connection) -> None:
    """Bring the schema to HEAD inside the caller's write transaction, one process at a time."""
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
    if version(connection) >= HEAD:
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, HEAD)
