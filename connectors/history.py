"""What the ledger knows about work that was begun before bills had tenants and folders were uploaded.

It reads the ledger's tables, since the public API gives no claims, and gives a tool no way to its run's root. It
reads only columns of the first release, which no migration removes.
"""

import hashlib
import json

from sqlalchemy import Connection, inspect, text

from connectors.database import shared_url, transaction
from connectors.erp.records import Bill


def tenants_by_key(connection: Connection) -> dict[str, str]:
    """The tenant that sent each idempotency key to the ERP."""
    if not inspect(connection).has_table("onceward_facts"):
        return {}
    intents = text(
        "SELECT f.tenant, f.body FROM onceward_runs r JOIN onceward_facts f ON f.run_id = r.id "
        "WHERE r.agent IN ('payables', 'invoice') AND f.kind = 'call.intent' AND f.body IS NOT NULL"
    )
    return {json.loads(bytes(body))["key"]: tenant for tenant, body in connection.execute(intents)}


def tenant_by_claim(connection: Connection, bill: Bill) -> str | None:
    """Who posted a bill whose intent was erased, or is too large for its row. Its claim outlasts both."""
    if not inspect(connection).has_table("onceward_claims"):
        return None
    identity = bill.model_dump_json(exclude={"file", "issue_date", "due_date", "total", "payable"})
    claim = json.dumps(["identity", "erp.post_bill", identity], separators=(",", ":"))
    first = text("SELECT tenant FROM onceward_claims WHERE key = :key ORDER BY at")
    tenant: str | None = connection.scalar(first, {"key": hashlib.sha256(claim.encode()).hexdigest()[:32]})
    return tenant


def is_planned_by_payables(run_id: str) -> bool:
    """Whether the batch's workflow chose all of this run's arguments, not a caller of `invoice` or a fork's model."""
    family = text(
        "SELECT 1 FROM onceward_runs r JOIN onceward_runs root ON root.id = r.root_id "
        "WHERE r.id = :id AND root.agent = 'payables' AND r.origin_id IS NULL AND root.origin_id IS NULL"
    )
    with transaction(shared_url()) as connection:
        known = inspect(connection).has_table("onceward_runs")
        return known and connection.execute(family, {"id": run_id}).first() is not None
