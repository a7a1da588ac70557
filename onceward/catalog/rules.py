"""What an operator says about tools that someone else wrote."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from fnmatch import fnmatchcase

from onceward.base.errors import ConfigurationError
from onceward.base.names import check_count, check_scopes
from onceward.base.units import Duration, positive_seconds
from onceward.definitions.approval import Approval
from onceward.definitions.context import CallHook
from onceward.definitions.effects import Effect, Keyed, Read, Reconciled, Transactional
from onceward.definitions.titles import Title, check_title
from onceward.definitions.tool import AnyTool, Tool

DEFAULT_APPROVAL = Approval("operators")
"""For a tool of a server that is not trusted, until a rule says otherwise."""


@dataclass(frozen=True)
class ToolRule:
    """Options for the tools whose names match `pattern`, such as "erp.post_bill" or "files.read_*".

    Where several rules match, hints and scopes add up, and for any other option the last rule that sets it wins.
    """

    pattern: str
    _: KW_ONLY
    use_when: str = ""
    """Searched with the description, and shown to the model."""
    title: Title | None = None
    effect: Effect | None = None
    approval: Approval | Sequence[Approval] | None = None
    """`[]` lifts the default approval."""
    scopes: Sequence[str] = ()
    identity: CallHook | None = None
    repeatable: bool | None = None
    undo: AnyTool | str | None = None
    """A tool, or the name of one in this catalog, which may be hidden."""
    atomic: bool | None = None
    """An error from this MCP write means that it changed nothing. Otherwise such an error is an unknown outcome."""
    timeout: Duration | None = None
    retries: int | None = None
    hidden: bool | None = None
    """The model can neither find nor call it. `ctx.read` still can."""

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str) or not self.pattern:
            raise ConfigurationError(f"ToolRule takes a name or a pattern such as 'erp.*', not {self.pattern!r}.")
        who = f"The rule for {self.pattern!r}"
        check_scopes(self.scopes)
        check_title(who, self.title, "args")
        if self.timeout is not None:
            positive_seconds(self.timeout, f"The timeout of the rule for {self.pattern!r}")
        check_count(f"The retries of the rule for {self.pattern!r}", self.retries, least=0)
        if not isinstance(self.use_when, str):
            raise ConfigurationError(f"{who} needs use_when as text.")
        if not isinstance(self.effect, Read | Keyed | Reconciled | None):
            raise ConfigurationError(f"{who} has the effect {self.effect!r}. Use Read(), Keyed() or Reconciled(fn).")
        if isinstance(self.approval, str) or not all(isinstance(each, Approval) for each in approvals_of(self)):
            raise ConfigurationError(f"{who} needs approval=Approval('role'), or a list of them.")
        if not all(isinstance(each, bool | None) for each in (self.repeatable, self.atomic, self.hidden)):
            raise ConfigurationError(f"{who} needs repeatable, atomic and hidden to be True or False.")
        if self.identity is not None and not callable(self.identity):
            raise ConfigurationError(f"{who} needs identity= to be a function of (ctx, args).")
        if not isinstance(self.undo, Tool | str | None):
            raise ConfigurationError(f"{who} needs undo= to be a @tool, or the name of one in the catalog.")
        if self.undo and isinstance(self.effect, Read):
            raise ConfigurationError(f"{who} has an undo, but is also a read. Remove one of the two.")
        if self.identity and (self.repeatable or isinstance(self.effect, Read)):
            raise ConfigurationError(f"{who} has an identity, but is also repeatable or a read. Remove one of the two.")


def approvals_of(rule: ToolRule) -> tuple[Approval, ...]:
    given = rule.approval
    return () if given is None else tuple(given) if isinstance(given, Sequence) else (given,)


def combined(rules: Sequence[ToolRule], name: str) -> ToolRule:
    """Merge all the rules that match one tool."""
    found = ToolRule(name)
    for rule in (each for each in rules if fnmatchcase(name, each.pattern)):
        said = {x.name: value for x in fields(rule)[1:] if (value := getattr(rule, x.name)) is not None}
        said["use_when"] = f"{found.use_when} {rule.use_when}".strip()
        said["scopes"] = (*found.scopes, *check_scopes(rule.scopes))
        if rule.identity:
            said |= {"repeatable": False, "effect": rule.effect or _unless_read(found.effect)}
        elif rule.repeatable or isinstance(rule.effect, Read):
            said["identity"] = None
        found = replace(found, **said)
    return found


def _unless_read(effect: Effect | None) -> Effect | None:
    return None if isinstance(effect, Read) else effect


def governed(tool: AnyTool, rule: ToolRule) -> AnyTool:
    """A copy of `tool` under `rule`. What it declares itself is never lifted: approvals, scopes, how it writes."""
    tool = copy.copy(tool)
    declared = isinstance(tool.effect, Keyed | Reconciled | Transactional)
    if not declared and not (tool.identity and isinstance(rule.effect, Read)):
        tool.effect = rule.effect or tool.effect
    if rule.identity:
        tool.effect = _unless_read(tool.effect)
    tool.approvals = (*tool.approvals, *approvals_of(rule))
    tool.scopes |= check_scopes(rule.scopes)
    tool.title = rule.title or tool.title
    tool.identity = rule.identity or tool.identity
    tool.repeatable = not tool.identity and (tool.repeatable if rule.repeatable is None else rule.repeatable)
    tool.undo = (tool.undo or rule.undo) if tool.writes else None
    if rule.timeout is not None:
        tool.timeout = positive_seconds(rule.timeout, "A rule's timeout")
    if rule.retries is not None:
        tool.retries = rule.retries
    return tool
