"""An agent, with its schedules and flow control."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from typing_extensions import TypeForm, TypeVar

from onceward.base.errors import ConfigurationError, InvalidInputError
from onceward.base.names import (
    DEFAULT_TENANT,
    check_aliases,
    check_count,
    check_dollars,
    check_name,
    check_scopes,
    check_tenant,
)
from onceward.base.redaction import explain
from onceward.base.schemas import Shape
from onceward.base.serialization import round_trip
from onceward.base.units import Duration, positive_seconds, seconds
from onceward.definitions.messages import Model, Reply, Turn
from onceward.definitions.titles import Title, check_title, make_title
from onceward.definitions.tool import AnyTool, Tool
from onceward.definitions.toolbox import Toolbox
from onceward.definitions.webhooks import Handler, Webhook

Stop = Literal["cancelled", "timed_out", "failed"]
MAX_PRIORITY = 600  # Inngest's limit.
Output = TypeVar("Output", covariant=True, default=Any)


@dataclass(frozen=True)
class Schedule:
    """One run for each tick of a five-field cron expression: `Schedule("0 9 * * MON", timezone="Europe/Berlin")`."""

    cron: str
    input: Any = None
    """The run's input, or a function of the tick's time that returns it. Default: a line naming that time."""
    timezone: str = "UTC"
    tenant: str = DEFAULT_TENANT
    name: str | None = None
    """Tells apart two schedules with the same times, and keeps a schedule's place when its times change."""
    catch_up: Duration = "7d"
    """Ticks that were missed while nothing was running are started late, if they are younger than this."""

    def __post_init__(self) -> None:
        check_tenant(self.tenant)
        if self.name is not None:
            check_name("a schedule", self.name)
        if positive_seconds(self.catch_up, "Schedule's catch_up") < 120:
            raise ConfigurationError(
                "Schedule's catch_up must be at least 2 minutes, since a tick may be seen a minute late."
            )
        if not isinstance(self.cron, str) or len(self.cron.split()) != 5:
            raise ConfigurationError(f"The schedule {self.cron!r} needs five fields: minute hour day month weekday.")
        try:
            next(self.ticks_after(0))
        except (CronSimError, StopIteration) as error:
            raise ConfigurationError(
                f"The schedule {self.cron!r} is not valid: {str(error) or 'it never ticks'}."
            ) from None
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise ConfigurationError(
                f"There is no time zone {self.timezone!r}. Use one like 'Europe/Berlin'. "
                "If this machine lacks the time zone database: pip install tzdata"
            ) from None

    @property
    def label(self) -> str:
        return self.name or f"{self.cron} {self.timezone}"

    def ticks_after(self, moment: float) -> Iterator[datetime]:
        zone = UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)  # The default needs no database of zones.
        return CronSim(self.cron, datetime.fromtimestamp(moment, zone))

    def input_for(self, tick: datetime) -> Any:
        if self.input is None:
            return f"This is the run scheduled for {tick.isoformat()}."
        return self.input(tick) if callable(self.input) else self.input


@dataclass(frozen=True)
class Throttle:
    """Start `limit` runs in each `period`, and queue the rest."""

    limit: int
    period: Duration
    per_tenant: bool = False

    def __post_init__(self) -> None:
        check_count("Throttle's limit", self.limit)
        if not (span := positive_seconds(self.period, "Throttle's period")).is_integer() or span > 7 * 86400:
            raise ConfigurationError("Throttle's period must be a whole number of seconds, up to 7 days.")


@dataclass(frozen=True)
class SharedLimit:
    """At most `limit` steps at once, over all the agents that have this as their `concurrency`."""

    name: str
    limit: int

    def __post_init__(self) -> None:
        check_name("a shared limit", self.name)
        check_count("SharedLimit's limit", self.limit)


class Agent(Generic[Output]):
    """A definition only; `Onceward.start` makes a run of it.

    Args:
        model: A `Model`, a name such as "anthropic:claude-sonnet-5-5", or a list to fall back through.
            Default: `ONCEWARD_MODEL`.
        without_model: What drives it while `ONCEWARD_MODEL` names none: usually a `FunctionModel` with the rules.
        tools: Tools, and other agents (or their names), which then run as durable children.
        catalog: Further tools, which the model finds by search.
        scopes: What it is granted, for tools that ask for scopes.
        description: What a parent's model reads when this agent is one of its tools.
        title: `fn(input)` gives the line by which people know a run.
        input: A type that pydantic can validate. Default: any JSON value.
        output: Likewise, for the final reply.
        conclude: `fn(turn, reply)` makes the output from the final reply, so that code can add what must be exact.
        upload: `fn(input)` gives the files that `onceward run` starts it with, as for `start(files=...)`. Only the
            command line calls it, on the disk of whoever typed the input; to a run, an input is never a path.
        aliases: Former names, so that runs started under them go on.
        max_turns, max_tokens, max_dollars: The budget, shared with children. At it the run waits for a person.
        deadline: How long a run may take before it ends as timed out.
        undo_on: Of "failed", "cancelled" and "timed_out", the endings before which a run undoes its writes.
        max_children: How many children may work at once. One that waits for a person does not count.
        max_depth: How many generations of children there may be below a run of this agent.
        concurrency, tenant_concurrency: How many of this agent's steps may run at once, in all and for one tenant.
            With a `SharedLimit`, other agents' steps count too.
        priority: `fn(input)` gives the seconds, from -600 to 600, by which a run's steps move up the agent's queue.
        throttle: How fast runs may start.
        schedules: When runs start by themselves.
        webhooks: Signed requests that start or steer runs.
        events: Names of Inngest events, each with a function from its `Delivery` to `Start`, `Steer` or None.
        burst: Let one engine step take further hops for this long. Each still commits on its own.
    """

    driver: ClassVar[Literal["model", "workflow", "call"]] = "model"

    def __init__(
        self,
        name: str,
        *,
        model: str | Model | Sequence[str | Model] | None = None,
        without_model: Model | None = None,
        instructions: str = "",
        tools: "Sequence[AnyTool | Agent | str]" = (),
        catalog: Toolbox | None = None,
        scopes: Sequence[str] = (),
        description: str = "",
        title: Title | None = None,
        input: Any = None,
        output: TypeForm[Output] = None,  # type: ignore[assignment]  # noqa: RUF013
        conclude: Callable[[Turn, Reply], Any] | None = None,
        upload: Callable[[str], Mapping[str, str | bytes | Path]] | None = None,
        aliases: Sequence[str] = (),
        max_turns: int | None = 100,
        max_tokens: int | None = None,
        max_dollars: float | None = None,
        deadline: Duration | None = None,
        undo_on: Sequence[Stop] = (),
        max_children: int = 10,
        max_depth: int = 5,
        concurrency: int | SharedLimit | None = None,
        tenant_concurrency: int | None = None,
        priority: Callable[[Any], int] | None = None,
        throttle: Throttle | None = None,
        schedules: Sequence[Schedule] = (),
        webhooks: Sequence[Webhook] = (),
        events: Mapping[str, Handler] | None = None,
        burst: Duration = 0,
    ) -> None:
        self.name = check_name("an agent", name)
        self.models = tuple(model) if isinstance(model, list | tuple) else () if model is None else (model,)
        self.without_model = without_model
        self.instructions = instructions
        self.description = description
        self.title = title
        self.input = Shape(input, f"The input of agent {name!r}")
        self.output = Shape(output, f"The output of agent {name!r}")
        self.conclude = conclude
        self.upload = upload
        self.aliases = check_aliases("an agent", aliases)
        self.max_turns = max_turns
        self.max_tokens = max_tokens
        self.max_dollars = check_dollars(f"The max_dollars of agent {name!r}", max_dollars)
        self.deadline = None if deadline is None else positive_seconds(deadline, f"The deadline of agent {name!r}")
        self.undo_on = (undo_on,) if isinstance(undo_on, str) else tuple(undo_on)
        self.max_children = max_children
        self.max_depth = max_depth
        self.concurrency = concurrency
        self.tenant_concurrency = tenant_concurrency
        self.priority = priority
        self.throttle = throttle
        self.schedules = (schedules,) if isinstance(schedules, Schedule) else tuple(schedules)
        self.webhooks = (webhooks,) if isinstance(webhooks, Webhook) else tuple(webhooks)
        self.events = dict(events or {})
        self.burst = seconds(burst, f"The burst of agent {name!r}")
        self.catalog = catalog
        self.scopes = check_scopes(scopes)
        if not isinstance(catalog, Toolbox | None):
            raise ConfigurationError(f"Agent {name!r} needs catalog=Catalog(...).")
        listed = _by_name(name, [*tools, *(catalog.offered(self.scopes) if catalog else ())])
        self.tools = {name: each for name, each in listed.items() if isinstance(each, Tool)}
        self.children = {name: each for name, each in listed.items() if not isinstance(each, Tool)}
        self._check()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    def priority_of(self, input: Any) -> int:
        if self.priority is None:
            return 0
        try:
            priority = self.priority(self.input.load(round_trip(input)))
        except Exception as error:
            raise InvalidInputError(f"The priority of {self.name!r} failed on this input: {explain(error)}") from error
        if not isinstance(priority, int) or abs(priority) > MAX_PRIORITY:
            raise InvalidInputError(
                f"The priority of {self.name!r} is {priority!r:.80} for this input. "
                f"It must be whole seconds, from -{MAX_PRIORITY} to {MAX_PRIORITY}."
            )
        return priority

    def tool(self, name: str) -> AnyTool | None:
        """Find a tool by its name or an alias."""
        return self.tools.get(name) or next((each for each in self.tools.values() if name in each.names), None)

    def title_of(self, input: Any) -> str | None:
        return make_title(self.name, self.title, lambda given: self.input.load(round_trip(given)), input)

    def undos(self) -> list[AnyTool | str]:
        """List the undo tools of the agent's tools and of its catalog's."""
        return [*(x.undo for x in self.tools.values() if x.undo), *(self.catalog.undos() if self.catalog else ())]

    def with_descendants(self) -> Iterator["Agent"]:
        yield self
        for child in self.children.values():
            if isinstance(child, Agent):
                yield from child.with_descendants()

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def _check(self) -> None:
        who = f"Agent {self.name!r}"
        for option in ("max_turns", "max_tokens", "max_children", "max_depth", "tenant_concurrency"):
            check_count(f"The {option} of agent {self.name!r}", getattr(self, option))
        if not isinstance(self.concurrency, SharedLimit):
            check_count(f"The concurrency of agent {self.name!r}", self.concurrency)
        if self.priority is not None and not callable(self.priority):
            raise ConfigurationError(f"{who} needs priority= to be a function of the input: it ranks the agent's runs.")
        if not all(each in get_args(Stop) for each in self.undo_on):
            raise ConfigurationError(f"{who} has undo_on={self.undo_on!r}. Choose from {get_args(Stop)}.")
        for model in self.models:
            if not isinstance(model, str | Model):
                raise ConfigurationError(
                    f"{who} has the model {model!r}. Give a name or a Model; wrap a function in FunctionModel."
                )
        if self.without_model is not None and (self.models or not isinstance(self.without_model, Model)):
            raise ConfigurationError(f"{who} needs without_model=FunctionModel(plan), and then no model= beside it.")
        if not isinstance(self.instructions, str) or not isinstance(self.description, str):
            raise ConfigurationError(f"{who} needs its instructions and description as text.")
        check_title(who, self.title, "input")
        if self.conclude is not None and not callable(self.conclude):
            raise ConfigurationError(f"{who} needs conclude= to be a function of (turn, reply).")
        if self.upload is not None and not callable(self.upload):
            raise ConfigurationError(f"{who} needs upload= to be a function of the input.")
        if not isinstance(self.throttle, Throttle | None) or not all(isinstance(x, Schedule) for x in self.schedules):
            raise ConfigurationError(f"{who} needs throttle=Throttle(...) and schedules=[Schedule(...)].")
        if not all(isinstance(each, Webhook) for each in self.webhooks) or not all(map(callable, self.events.values())):
            raise ConfigurationError(f"{who} needs webhooks=[Webhook(...)] and events={{'name': function}}.")
        if len({(each.tenant, each.label) for each in self.schedules}) < len(self.schedules):
            raise ConfigurationError(f"{who} has two schedules with the same times. Give each a name=.")
        for schedule in self.schedules:
            if not callable(schedule.input):
                self.input.store(schedule.input_for(next(schedule.ticks_after(0))))


class OpenTools(Agent):
    """The tools that outside callers may use. Each call is a run of this, with no model."""

    driver = "call"
    NAME = "calls"

    def __init__(self, listed: Sequence[AnyTool | Toolbox]) -> None:
        if not isinstance(listed, Sequence) or not all(isinstance(each, Tool | Toolbox) for each in listed):
            raise ConfigurationError("Onceward takes tools= as a list of @tool functions, and at most one Catalog.")
        tools = [each for each in listed if isinstance(each, Tool)]
        catalogs = [each for each in listed if isinstance(each, Toolbox)]
        if len(catalogs) > 1:
            raise ConfigurationError("Onceward(tools=) takes one Catalog. Put all the servers and tools in that one.")
        # To list a tool is to grant its scopes. A catalog's tools get only those.
        scopes = sorted({scope for each in tools for scope in each.scopes})
        self.listed = tuple(dict.fromkeys(tools))
        super().__init__(self.NAME, tools=tools, catalog=next(iter(catalogs), None), scopes=scopes, max_turns=None)


def _by_name(agent: str, tools: Sequence[AnyTool | Agent | str]) -> dict[str, Any]:
    found: dict[str, AnyTool | Agent | str] = {}
    for each in tools:
        if not isinstance(each, Tool | Agent | str):
            raise ConfigurationError(f"Agent {agent!r} lists {each!r} among its tools. Decorate it with @tool.")
        name = each if isinstance(each, str) else each.name
        if found.setdefault(name, each) is not each:
            raise ConfigurationError(f"Agent {agent!r} has two tools named {name!r}. Rename one with name=.")
    return found
