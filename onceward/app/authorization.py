"""Whether a person may do something to a run. Every method asks here, so every front gets the same answer.

A token's scopes say which kinds of act it can attempt. This asks who the person is.
"""

from collections.abc import Sequence
from typing import Literal

from onceward.base.errors import NotAllowedError
from onceward.definitions.approval import members
from onceward.effects.approval import recorded
from onceward.ledger.rows import RunRow
from onceward.state.facts import Rule, Undone
from onceward.worker.runtime import Runtime

Act = Literal["read", "steer", "fork", "answer", "approve", "edit", "deny", "resolve", "resend", "undo"]

_CONSENTS = ("approve", "edit", "resend")
"""Acts that let a write go out, which its requester therefore cannot do."""


def authorize(runtime: Runtime, run: RunRow, actor: str | None, act: Act, rules: Sequence[Rule] = ()) -> None:
    """Raise NotAllowedError unless `actor` may do `act`. `rules` are the call's, and one of them is enough.

    With no actor it is the app's own code that acts, which may do all that needs no role.
    """
    roles = [rule for rule in rules if not rule.anyone]
    if roles:
        _check_role(runtime, run, actor, act, roles)
    # A role is a reason to see one call of a private run, but not to change what is done in its owner's name.
    if actor is not None and (act == "edit" or not roles):
        owner = runtime.ledger.owner_of(run)
        if owner not in (None, actor):
            raise NotAllowedError(f"{run.id} has used the personal access of {owner!r}, so nobody else may {act} it.")


def rules_for(runtime: Runtime, run: RunRow, tool: str, stored: Sequence[Rule], undoes: Undone | None) -> list[Rule]:
    """The rules that a call was held to, and today's. Before dispatch, votes are counted by today's alone."""
    found = runtime.known_tool(run.agent, tool, run.tenant, undoes)
    today = [recorded(rule) for rule in found.approvals] if found and not all(x.anyone for x in stored) else []
    return [*stored, *([rule for rule in today if any(rule.role == each.role for each in stored)] or today)]


def _check_role(runtime: Runtime, run: RunRow, actor: str | None, act: Act, rules: Sequence[Rule]) -> None:
    role = rules[0].role
    theirs = [rule for rule in rules if actor in members(runtime.roles, run.tenant, rule.role)]
    if not theirs:
        names = ", ".join(sorted(members(runtime.roles, run.tenant, role))[:20]) or "nobody"
        who = "Nobody was named as the actor, who must be" if actor is None else f"{actor!r} is not"
        raise NotAllowedError(
            f"{who} in the role {role!r}, which decides this call. Its members: {names}.",
            hint="Answer as one of them, or add the person to Onceward(roles=...).",
        )
    if act in _CONSENTS:
        state = runtime.ledger.projected_state(run.id)[1].state
        if all(actor in state.barred_by(rule) for rule in theirs):
            did = (
                "started"
                if actor == state.actor
                else "asked for an undo of"
                if actor in state.undo_askers
                else "sent a message to"
                if actor in state.steerers
                else "had a hand in"
            )
            raise NotAllowedError(
                f"{actor!r} {did} this run, and so cannot approve its calls. Ask another member of {role!r}.",
                hint="To allow it, set Approval(allow_self=True).",
            )
