"""The hop that starts child runs, and what a new run of any kind is given."""

from collections.abc import Mapping, Sequence
from typing import Any

from onceward.agents.runtime import AgentHop
from onceward.base.errors import InvalidInputError
from onceward.base.serialization import fingerprint
from onceward.base.units import seconds
from onceward.definitions.agent import Agent
from onceward.effects.call import failed, no_such_tool
from onceward.ledger.blobs import read_manifest
from onceward.ledger.rows import RunRow, new_run_id
from onceward.ledger.store import Ledger, NewRun
from onceward.state import facts as f
from onceward.state.run import Call


def new_run(ledger: Ledger, agent: Agent, value: Any, tenant: str, **details: Any) -> NewRun:
    """Build a run to insert. `value` is the input in its stored form; `details` are fields of the first fact."""
    try:
        content = ledger.store(tenant, value)
    except InvalidInputError as error:
        raise InvalidInputError(f"The input is too large: {error}.") from None
    if agent.deadline is not None and details.get("deadline_at") is None:
        details["deadline_at"] = ledger.now() + agent.deadline
    limits = f.Limits(turns=agent.max_turns, tokens=agent.max_tokens, dollars=agent.max_dollars)
    details["depth_left"] = min(agent.max_depth, details.get("depth_left", agent.max_depth))
    details |= {"max_children": agent.max_children, "driver": agent.driver, "undo_on": agent.undo_on}
    details.setdefault("title", agent.title_of(value))
    details["priority"] = agent.priority_of(value)
    started = f.RunStarted(agent=agent.name, input=content, limits=limits, **details)
    run_id, key_digest = new_run_id(), started.key and fingerprint(started.key)
    row = RunRow.first(run_id, tenant, agent.name, key_digest=key_digest, input_digest=fingerprint(value))
    delay = 0.0
    if throttle := agent.throttle:
        # Enqueuing a run again would use up the throttle's places, so the sweep waits until its turn has come.
        queued = ledger.count_unclaimed(agent.name, tenant if throttle.per_tenant else None)
        delay = (queued // throttle.limit + 1) * seconds(throttle.period)
    return NewRun(row, [started], delay)


def offered_as_tool(child: Agent) -> f.Offered:
    schema = child.input.schema or {"type": "string", "description": "The whole task: it sees nothing else."}
    if not _takes_an_object(child):
        definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        inner = {key: value for key, value in schema.items() if key != "$defs"}
        schema = {"type": "object", "properties": {"input": inner}, "required": ["input"], **definitions}
    description = child.description or f"Hand a task to the agent {child.name}, and wait for its answer."
    return f.Offered(name=child.name, description=description, parameters=schema)


def start_children(hop: AgentHop, agent: Agent, calls: Sequence[Call]) -> list[f.Fact]:
    refusals: list[f.Fact] = []
    children: dict[int, NewRun] = {}
    for call in calls:
        child = hop.runtime.child_of(agent, call.tool)
        if child is None:
            moved = f.CallReclassified(call=call.number, to="write")
            refusals.append(moved if agent.tool(call.tool) else no_such_tool(hop, call))
        elif hop.state.depth_left < 1:
            refusals.append(
                failed(call, "No child was started: runs are nested as deep as they may be. Do it yourself.")
            )
        else:
            try:
                children[call.number] = _child(hop, child, call)
            except InvalidInputError as error:
                refusals.append(failed(call, f"{error} No child was started."))
    if children and _record(hop, children):
        hop.runtime.dispatcher.enqueue([each.row for each in children.values()])
    return refusals


def _record(hop: AgentHop, children: Mapping[int, NewRun]) -> bool:
    """Commit each child's row with the fact that names it. Like an intent, this gives way to an unread signal."""
    with hop.ledger.lock(hop.row.id) as run:
        if not hop.may_act(run):
            return False
        for child in children.values():
            hop.ledger.insert(run.connection, child, run.now)
        run.commit([f.ChildStarted(call=number, run=child.row.id) for number, child in children.items()])
        run.renew_lease()
    hop.continue_from(run)
    return True


def _child(hop: AgentHop, child: Agent, call: Call) -> NewRun:
    given = hop.args_of(call)
    if not _takes_an_object(child):
        if not isinstance(given, dict) or (child.input.schema and given.keys() != {"input"}):
            raise InvalidInputError(f"The agent {child.name!r} takes one argument, 'input'.")
        given = given["input"] if given.keys() == {"input"} else given
    details = {
        "actor": hop.state.actor,
        "forkers": hop.state.forkers,
        "steerers": hop.state.steerers,
        "workspace": hop.state.workspace,
        "attached": _attached(hop, call),
        "depth_left": hop.state.depth_left - 1,
        "deadline_at": min(
            filter(None, [hop.state.deadline_at, child.deadline and hop.now + child.deadline]), default=None
        ),
    }
    parent = f.Parent(run=hop.row.id, call=call.number)
    run = new_run(hop.ledger, child, child.input.store(given), hop.row.tenant, parent=parent, **details)
    run.row.set_parent(hop.row)
    return run


def _attached(hop: AgentHop, call: Call) -> tuple[f.Attached, ...]:
    paths = hop.fact(call.reply_seq).asked(call.number).files
    files = read_manifest(hop.ledger.blobs, hop.row.tenant, hop.state.workspace) if paths else {}
    if missing := next((path for path in paths if path not in files), None):
        raise InvalidInputError(f"There is no file {missing!r:.200} in the workspace.")
    return tuple(f.Attached(path=path, size=files[path].size, digest=files[path].digest) for path in paths)


def arguments_for(child: Agent, input: Any) -> Any:
    """Return the arguments of the call that starts `child` with this input."""
    return input if _takes_an_object(child) else {"input": input}


def _takes_an_object(child: Agent) -> bool:
    return "properties" in (child.input.schema or {})
