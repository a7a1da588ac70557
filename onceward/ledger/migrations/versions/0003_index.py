"""The index of lists, searches and usage. Every run starts out marked, and is indexed from its facts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_MARKED = sa.text("needs_indexing")
_UNDOING = sa.text("undoes IS NOT NULL")


def upgrade() -> None:
    op.add_column("onceward_runs", sa.Column("needs_indexing", sa.Boolean, nullable=False, server_default=sa.true()))
    op.create_index(
        "onceward_runs_to_index", "onceward_runs", ["tenant", "id"], sqlite_where=_MARKED, postgresql_where=_MARKED
    )
    op.add_column("onceward_approvals", sa.Column("root_id", sa.String))
    op.add_column("onceward_approvals", sa.Column("agent", sa.String))
    op.add_column("onceward_approvals", sa.Column("tool", sa.String))
    op.add_column("onceward_approvals", sa.Column("role", sa.String))
    op.add_column("onceward_approvals", sa.Column("gate", sa.String))
    op.add_column("onceward_approvals", sa.Column("escalate_at", sa.Double))
    op.add_column("onceward_approvals", sa.Column("asked_by", sa.String))
    op.add_column("onceward_approvals", sa.Column("words", sa.String))
    op.add_column("onceward_approvals", sa.Column("run_words", sa.String))
    op.create_table(
        "onceward_run_index",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("created_at", sa.Double, primary_key=True),
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("root_id", sa.String, nullable=False),
        sa.Column("parent_id", sa.String),
        sa.Column("agent", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("waiting_for", sa.String, nullable=False),
        sa.Column("needs_person", sa.Boolean, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("actor", sa.String),
        sa.Column("unresolved", sa.Integer, nullable=False),
        sa.Column("failed", sa.Integer, nullable=False),
        sa.Column("failed_children", sa.Integer, nullable=False),
        sa.Column("dollars", sa.Double, nullable=False),
        sa.Column("own_unresolved", sa.Integer, nullable=False),
        sa.Column("own_failed", sa.Integer, nullable=False),
        sa.Column("head", sa.LargeBinary, nullable=False),
        sa.Column("words", sa.String, nullable=False),
        sa.Column("progress", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_index("onceward_run_index_by_run", "onceward_run_index", ["run_id"], unique=True)
    op.create_index("onceward_run_index_by_cost", "onceward_run_index", ["tenant", "dollars", "run_id"])
    op.create_index("onceward_run_index_by_update", "onceward_run_index", ["tenant", "updated_at", "run_id"])
    op.create_table(
        "onceward_effects",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("call", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("root_id", sa.String, nullable=False),
        sa.Column("agent", sa.String, nullable=False),
        sa.Column("tool", sa.String, nullable=False),
        sa.Column("outcome", sa.String, nullable=False),
        sa.Column("asked_by", sa.String),
        sa.Column("approved_by", sa.String, nullable=False),
        sa.Column("denied_by", sa.String),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("undoes", sa.String),
        sa.Column("undone_by", sa.String),
        sa.Column("args_seq", sa.Integer, nullable=False),
        sa.Column("outcome_seq", sa.Integer),
        sa.Column("words", sa.String, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("onceward_effects_by_call", "onceward_effects", ["run_id", "tenant", "call"], unique=True)
    op.create_index(
        "onceward_effects_by_undone",
        "onceward_effects",
        ["undoes", "tenant"],
        sqlite_where=_UNDOING,
        postgresql_where=_UNDOING,
    )
    op.create_table(
        "onceward_usage",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("agent", sa.String, primary_key=True),
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("root_id", sa.String, nullable=False),
        sa.Column("runs", sa.Integer, nullable=False),
        sa.Column("turns", sa.BigInteger, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("dollars", sa.Double, nullable=False),
        sa.Column("unpriced", sa.Integer, nullable=False),
        sa.Column("decisions", sa.Integer, nullable=False),
        sa.Column("waited", sa.Double, nullable=False),
        sa.Column("longest_wait", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("onceward_usage_by_run", "onceward_usage", ["run_id", "tenant"])
