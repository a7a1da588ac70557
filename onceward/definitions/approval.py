"""Approval policies, and the principals who act under them."""

import getpass
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from onceward.base.errors import ConfigurationError, InvalidInputError, NotAllowedError, choices
from onceward.base.names import DEFAULT_TENANT, check_actor, check_count, check_tenant
from onceward.base.units import Duration, positive_seconds, seconds
from onceward.definitions.context import CallHook

SCOPES = {
    "read": "read runs, facts and approvals",
    "start": "start and fork runs",
    "control": "steer, cancel and retry runs, and raise budgets",
    "approve": "decide approvals and resolve unknown outcomes",
    "complete": "hand in pending results and answer questions",
    "connect": "connect and disconnect accounts",
}
"""The scopes that a principal has by default."""
KNOWN_SCOPES = SCOPES | {"monitor": "read the metrics of all tenants"}
"""`monitor` reaches past one tenant, so it is given only by name."""


@dataclass(frozen=True)
class Principal:
    """What a token stands for, and what your own `authenticate` function returns."""

    actor: str
    tenant: str = DEFAULT_TENANT
    scopes: Collection[str] = frozenset(SCOPES)

    def __post_init__(self) -> None:
        check_actor(self.actor)
        check_tenant(self.tenant)
        object.__setattr__(self, "scopes", frozenset([self.scopes] if isinstance(self.scopes, str) else self.scopes))
        for scope in self.scopes:
            if scope not in KNOWN_SCOPES:
                raise InvalidInputError(f"There is no scope {scope!r:.80}. {choices(str(scope), KNOWN_SCOPES)}")

    def require(self, scope: str) -> None:
        if scope not in self.scopes:
            raise NotAllowedError(
                f"{self.actor!r} lacks the scope {scope!r}, which is needed to {KNOWN_SCOPES[scope]}."
            )


Roles = Mapping[str, Collection[str]] | Callable[[str, str], Collection[str]]
"""Role names to actors, or `fn(tenant, role)` returning the actors."""


@dataclass(frozen=True)
class Approval:
    """A rule that holds a call until `quorum` members of the role `approvers` agree to its exact arguments.

    Approval("finance", when=lambda ctx, args: args.cents > 500_00)
    """

    approvers: str
    when: CallHook | None = None
    """Whether this call needs approval. Without it every call does, and so does a call for which it raises."""
    quorum: int = 1
    allow_self: bool = False
    """Whether someone who started, forked or steered the run, or gave it an answer or a result, may approve."""
    expires: Duration | None = "3d"
    on_expiry: Literal["deny", "cancel"] = "deny"
    """Tell the model that nobody answered, or cancel the run. Silence never approves."""
    preview: CallHook | None = None
    """What will happen: text, JSON or a `Preview`. It runs again before dispatch, and a changed answer asks anew."""
    remind_after: Duration | None = "1d"
    """When an unanswered request is brought up again."""
    escalate_to: str | None = None
    """A second role, which is told of an unanswered request after `escalate_after` and may then decide it."""
    escalate_after: Duration = "2d"
    allow_steerers: bool = False
    """Whether someone who only steered it may. For a call whose arguments no message can shape."""

    def __post_init__(self) -> None:
        if not isinstance(self.approvers, str) or not self.approvers.isprintable() or not self.approvers:
            raise ConfigurationError(
                f"Approval takes the name of a role, not {self.approvers!r}. "
                "List the people in Onceward(roles={'finance': [...]})."
            )
        check_count("Approval's quorum", self.quorum)
        if self.expires is not None:
            positive_seconds(self.expires, "Approval's expires")
        if self.remind_after is not None:
            positive_seconds(self.remind_after, "Approval's remind_after")
        escalates_after = positive_seconds(self.escalate_after, "Approval's escalate_after")
        if self.escalate_to is not None:
            if not isinstance(self.escalate_to, str) or not self.escalate_to.isprintable():
                raise ConfigurationError("Approval's escalate_to is the name of a role.")
            if self.expires is not None and escalates_after >= seconds(self.expires):
                raise ConfigurationError("This approval would expire before it is escalated. Shorten escalate_after.")
        if self.on_expiry not in ("deny", "cancel"):
            raise ConfigurationError(f"Approval's on_expiry is {self.on_expiry!r}. Use 'deny' or 'cancel'.")
        for name, callback in (("when", self.when), ("preview", self.preview)):
            if callback is not None and not callable(callback):
                raise ConfigurationError(f"Approval's {name} must be a function of (ctx, args).")


DEV_ACTOR = "ONCEWARD_DEV_ACTOR"
"""`onceward dev` sets it, for its own process, to the person whom it signs in."""


def default_approvers() -> list[str]:
    """List the default members of a role: the login name, and whoever `onceward dev --as` signs in."""
    if actor := os.environ.get(DEV_ACTOR):
        with suppress(KeyError, OSError):  # A container may run under an id that has no name.
            return list(dict.fromkeys([actor, getpass.getuser()]))
        return [actor]
    return [getpass.getuser()]


def members(roles: Roles, tenant: str, role: str) -> frozenset[str]:
    found = roles(tenant, role) if callable(roles) else roles.get(role, ())
    return frozenset([found] if isinstance(found, str) else found or ())
