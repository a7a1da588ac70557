"""The tables. Times are seconds since the epoch by the database's clock; free text is bytes, so that any survives."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    text,
    true,
)

FORMAT = 2
"""What this code can advance. A run row names the oldest format that may, and an older worker yields."""

metadata = MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")
_FORKED = text("origin_id IS NOT NULL")
_UNDOING = text("undoes IS NOT NULL")
NEEDS_INDEXING = text("needs_indexing")

runs = Table(
    "onceward_runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("agent", String, nullable=False),
    Column("key_digest", String),
    Column("input_digest", String, nullable=False),
    Column("family", String, nullable=False),
    Column("parent_id", String),
    Column("root_id", String, nullable=False),
    Column("path", String, nullable=False),
    Column("origin_id", String),
    Column("origin_seq", Integer, nullable=False),
    Column("format", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("status", String, nullable=False),
    Column("waiting_for", String, nullable=False),
    Column("needs_person", Boolean, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("head", LargeBinary, nullable=False),
    Column("checkpoint", LargeBinary, nullable=False),
    Column("hops", Integer, nullable=False),
    Column("starts", Integer, nullable=False),
    Column("unread", Integer, nullable=False),
    Column("segment", Integer, nullable=False),
    Column("owner", String),
    Column("claimed_at", Double),
    Column("lease", String),
    Column("lease_holder", String),
    Column("lease_until", Double),
    Column("due_at", Double),
    Column("offers", Integer, nullable=False),
    Column("limits", String, nullable=False),
    Column("turns", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cache_read_tokens", BigInteger, nullable=False),
    Column("cache_write_tokens", BigInteger, nullable=False),
    Column("dollars", Double),
    Column("erased_at", Double),
    Column("needs_indexing", Boolean, nullable=False, server_default=true()),
    Index("onceward_runs_by_root", "root_id"),
    Index("onceward_runs_by_key", "tenant", "agent", "key_digest", unique=True),
    Index("onceward_runs_by_age", "tenant", "created_at", "id"),
    Index("onceward_runs_by_status", "tenant", "status", "created_at", "id"),
    Index("onceward_runs_by_need", "tenant", "needs_person", "created_at", "id"),
    Index("onceward_runs_by_origin", "origin_id", sqlite_where=_FORKED, postgresql_where=_FORKED),
    Index("onceward_runs_by_due", "due_at"),
    Index("onceward_runs_to_index", "tenant", "id", sqlite_where=NEEDS_INDEXING, postgresql_where=NEEDS_INDEXING),
)

private_runs = Table(
    "onceward_private_runs",
    metadata,
    Column("root_id", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("owner", String, nullable=False),
)

facts = Table(
    "onceward_facts",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("tenant", String, nullable=False),
    Column("hop", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("kind", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("salt", LargeBinary, nullable=False),
    Column("hash", LargeBinary, nullable=False),
    Column("blob", String),
    Column("body", LargeBinary),
)

inbox = Table(
    "onceward_inbox",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("tenant", String, nullable=False),
    Column("at", Double, nullable=False),
    Column("kind", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

outbox = Table(
    "onceward_outbox",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("run_id", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("not_before", Double, nullable=False),
    Column("held_until", Double, nullable=False),
    Column("holder", String),
    Column("due_at", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Index("onceward_outbox_by_due", "due_at"),
    Index("onceward_outbox_by_run", "run_id", "id"),
    sqlite_autoincrement=True,
)

claims = Table(
    "onceward_claims",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("call", Integer, nullable=False),
    Column("state", String, nullable=False),
    Column("at", Double, nullable=False),
    Column("intent_seq", Integer, nullable=False),
    Column("result_seq", Integer),
    Column("waiters", String, nullable=False),
    Column("args_digest", String, nullable=False),
    Index("onceward_claims_by_call", "run_id", "call"),
)

approvals = Table(
    "onceward_approvals",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("tenant", String, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("status", String, nullable=False),
    Column("answers", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    # The index fills in the rest.
    Column("root_id", String),
    Column("agent", String),
    Column("tool", String),
    Column("role", String),
    Column("gate", String),
    Column("escalate_at", Double),
    Column("asked_by", String),
    Column("words", String),
    Column("run_words", String),
    Index("onceward_approvals_by_status", "tenant", "status", "created_at"),
)

# These three are derived from the facts; see `index`. A search reads every row of a tenant, so they are narrow, and on
# SQLite lie in the order of their lists.

run_index = Table(
    "onceward_run_index",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("created_at", Double, primary_key=True),
    Column("run_id", String, primary_key=True),
    Column("root_id", String, nullable=False),
    Column("parent_id", String),
    Column("agent", String, nullable=False),
    Column("status", String, nullable=False),
    Column("waiting_for", String, nullable=False),
    Column("needs_person", Boolean, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("actor", String),
    Column("unresolved", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
    Column("failed_children", Integer, nullable=False),
    Column("dollars", Double, nullable=False),
    Column("own_unresolved", Integer, nullable=False),
    Column("own_failed", Integer, nullable=False),
    Column("head", LargeBinary, nullable=False),
    Column("words", String, nullable=False),
    Column("progress", LargeBinary),
    Index("onceward_run_index_by_run", "run_id", unique=True),
    Index("onceward_run_index_by_cost", "tenant", "dollars", "run_id"),
    Index("onceward_run_index_by_update", "tenant", "updated_at", "run_id"),
    sqlite_with_rowid=False,
)

effects = Table(
    "onceward_effects",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("run_id", String, primary_key=True),
    Column("call", Integer, primary_key=True, autoincrement=False),
    Column("root_id", String, nullable=False),
    Column("agent", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("outcome", String, nullable=False),
    Column("asked_by", String),
    Column("approved_by", String, nullable=False),
    Column("denied_by", String),
    Column("attempts", Integer, nullable=False),
    Column("ended_at", Double),
    Column("undoes", String),
    Column("undone_by", String),
    Column("args_seq", Integer, nullable=False),
    Column("outcome_seq", Integer),
    Column("words", String, nullable=False),
    Index("onceward_effects_by_call", "run_id", "tenant", "call", unique=True),
    Index("onceward_effects_by_undone", "undoes", "tenant", sqlite_where=_UNDOING, postgresql_where=_UNDOING),
    sqlite_with_rowid=False,
)

usage = Table(
    "onceward_usage",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("agent", String, primary_key=True),
    Column("run_id", String, primary_key=True),
    Column("root_id", String, nullable=False),
    Column("runs", Integer, nullable=False),
    Column("turns", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("dollars", Double, nullable=False),
    Column("unpriced", Integer, nullable=False),
    Column("decisions", Integer, nullable=False),
    Column("waited", Double, nullable=False),
    Column("longest_wait", Double, nullable=False),
    Index("onceward_usage_by_run", "run_id", "tenant"),
    sqlite_with_rowid=False,
)

listings = Table(
    "onceward_listings",
    metadata,
    Column("source", String, primary_key=True),
    Column("tenant", String, primary_key=True),
    Column("version", String),
    Column("asked_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("error", LargeBinary),
    Column("body", LargeBinary),
)

tool_uses = Table(
    "onceward_tool_uses",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("at", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("vector", LargeBinary),
    Index("onceward_tool_uses_by_age", "tenant", "at"),
)

ticks = Table(
    "onceward_ticks",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("schedule", String, primary_key=True),
    Column("at", Double, nullable=False),
)

drafts = Table(
    "onceward_drafts",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("watched_until", Double, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("text", LargeBinary, nullable=False),
)

memos = Table(
    "onceward_memos",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("topic", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("run_id", String),
    Column("body", LargeBinary, nullable=False),
    Index("onceward_memos_by_run", "run_id"),
)

tokens = Table(
    "onceward_tokens",
    metadata,
    Column("id", String, primary_key=True),
    Column("kind", String, nullable=False),
    Column("tenant", String, nullable=False),
    Column("actor", String, nullable=False),
    Column("scopes", String, nullable=False),
    Column("digest", String, nullable=False),
    Column("made_from", String),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Index("onceward_tokens_by_digest", "digest", unique=True),
)

grants = Table(
    "onceward_grants",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("connector", String, primary_key=True),
    Column("actor", String, primary_key=True),
    Column("status", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("sealed", LargeBinary),
    Column("account", String),
    Column("reason", String),
    Column("connected_by", String),
    Column("renewed_at", Double),
    Column("stale_at", Double),
    Column("expires_at", Double),
    Column("keep_alive_at", Double),
    Column("lease", String),
    Column("lease_holder", String),
    Column("lease_until", Double),
    Index("onceward_grants_by_keep_alive", "keep_alive_at"),
)

grant_waiters = Table(
    "onceward_grant_waiters",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("connector", String, primary_key=True),
    Column("actor", String, primary_key=True),
    Column("run_id", String, primary_key=True),
)

grant_events = Table(
    "onceward_grant_events",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("connector", String, nullable=False),
    Column("actor", String, nullable=False),
    Column("at", Double, nullable=False),
    Column("kind", String, nullable=False),
    Column("source", String),
    Column("detail", LargeBinary, nullable=False),
    Index("onceward_grant_events_by_connector", "tenant", "connector", "id"),
    sqlite_autoincrement=True,
)

handshakes = Table(
    "onceward_handshakes",
    metadata,
    Column("digest", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("actor", String, nullable=False),
    Column("connector", String, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False),
)

pauses = Table(
    "onceward_pauses",
    metadata,
    Column("id", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("agent", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("run", String, nullable=False),
    Column("restored", Boolean, nullable=False),
    Column("actor", String),
    Column("reason", LargeBinary, nullable=False),
    Column("since", Double, nullable=False),
    Column("at", Double, nullable=False),
    Index("onceward_pauses_by_run", "run"),
)

pause_waiters = Table(
    "onceward_pause_waiters",
    metadata,
    Column("pause_id", String, primary_key=True),
    Column("run_id", String, primary_key=True),
    Column("tenant", String, nullable=False),
)
