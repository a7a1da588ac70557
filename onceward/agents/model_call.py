"""Calls the agent's models, one after another and within its budget, until one replies."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Literal

from onceward.agents.runtime import AgentHop
from onceward.base.errors import ConfigurationError, LedgerError
from onceward.base.redaction import explain, redact
from onceward.base.serialization import clip
from onceward.base.units import spoken
from onceward.definitions.agent import Agent
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Model, ModelError, Reply, Turn, Usage
from onceward.ledger import queries
from onceward.ledger.drafts import write_draft
from onceward.models.base import HistoryError, HostedModel, MalformedCallError, RejectedError
from onceward.state import facts as f
from onceward.state.run import replace
from onceward.telemetry.tracing import watch_model
from onceward.worker.task import Task

_MEASURES: Final = ("turns", "tokens", "dollars")

MAX_FAILURES = 20
MAX_OVERFLOWS = 4
MAX_CORRECTIONS = 3

_MALFORMED = (
    "[Notice] Your last reply held a tool call that could not be parsed, so it was discarded and none of its calls was "
    "run. Call the tool again, by its exact name and with valid JSON arguments."
)


def check_budget(hop: AgentHop, models: list[Model]) -> f.Fact | None:
    """Return the fact for a spent budget, if any. A budget is overshot by at most one call of each working run."""
    for run_id, limits, spent in _budgets(hop):
        estimated = limits.dollars is not None and spent.dollars is None
        if estimated:
            costs = [_budgeted_cost(hop, model, spent) for model in _possible_spenders(hop, models)]
            spent = replace(spent, dollars=max((each for each in costs if each is not None), default=None))
        for name in _MEASURES:
            used, limit = getattr(spent, name), getattr(limits, name)
            if limit is not None and (used or 0) >= limit:
                reason = f"{run_id} has used {round(used, 6):,} of its {limit:,} {name}."
                if estimated and name == "dollars":
                    reason += " That is a high estimate, because the price of some of its calls was not known."
                return f.BudgetReached(run=run_id, of=name, reason=reason)
    return None


def _budgeted_cost(hop: AgentHop, model: Model, usage: Usage) -> float | None:
    """Return the cost that a budget counts. An estimate is never recorded as the cost."""
    cost = hop.runtime.cost(model, usage)
    return model._highest_cost(usage) if cost is None and isinstance(model, HostedModel) else cost


def _possible_spenders(hop: AgentHop, models: list[Model]) -> list[Model]:
    """List every model that may have used the tokens, since a tree's total does not say which agent did."""
    found = list(models)
    if hop.state.parent is not None or hop.state.children_started:
        for agent in hop.runtime.agents.values():
            with suppress(ConfigurationError):
                found += hop.runtime.models_of(agent)
    return found


def _cannot_be_budgeted(hop: AgentHop, model: Model) -> bool:
    if hop.state.parent is None and hop.state.limits.dollars is None:
        return False
    return _budgeted_cost(hop, model, Usage(input_tokens=1)) is None and any(
        limits.dollars is not None for _, limits, _ in _budgets(hop)
    )


def _budgets(hop: AgentHop) -> list[tuple[str, f.Limits, Usage]]:
    if hop.state.parent is None and not hop.state.children_started:
        return [(hop.row.id, hop.state.limits, hop.state.usage)]
    with hop.ledger.database.read() as connection:
        budgets = queries.budgets(connection, hop.row)
        return [(run.id, limits, queries.usage(connection, run)) for run, limits in budgets if limits != f.Limits()]


class NoReply(Exception):
    """Ends the hop with these facts."""

    def __init__(self, *facts: f.Fact) -> None:
        self.facts = list(facts)


class NotAccepted(NoReply):
    """No model takes this request. The run is stuck, unless the caller can make another."""

    def __init__(self, why: Literal["rejected", "refused", "failing"], failure: f.ModelFailed, reason: str) -> None:
        super().__init__(failure, f.RunStuck(reason=reason))
        self.why, self.failure = why, failure


class _RefusalError(ModelError):
    pass


class _Draft:
    def __init__(self, hop: AgentHop) -> None:
        self.pieces: list[str] = []
        self._hop = hop
        self._shared = 0

    def share(self) -> bool:
        """Publish the text streamed so far, and return whether any reader has been watching."""
        count = len(self.pieces)
        with suppress(LedgerError):
            if count > self._shared and write_draft(self._hop.ledger.database, self._hop.row, "".join(self.pieces)):
                self._shared = count
        return self._shared > 0

    def discard(self) -> None:
        with suppress(LedgerError):
            if self._shared:
                write_draft(self._hop.ledger.database, self._hop.row, "")


def available_models(hop: AgentHop, agent: Agent) -> list[Model]:
    try:
        models = hop.runtime.models_of(agent, hop.state.model)
    except ConfigurationError as error:
        raise NoReply(f.RunStuck(reason=f"{error} Then retry the run.")) from None
    if obstacle := check_budget(hop, models):
        raise NoReply(obstacle)
    return models


async def consult(
    hop: AgentHop, models: list[Model], turn: Turn, ask: Callable[[Model, Turn], object], *, streams: bool = False
) -> tuple[list[f.Fact], Reply]:
    """Ask each model in turn. Returns the failures of earlier models, and the reply with its model and price."""
    errors: list[ModelError] = []
    texts: list[str] = []
    wasted = Usage()
    hop.require_time(models[0].timeout, f"The model {models[0].name}")  # A fallback gets what time is left.
    for model in models:
        if _cannot_be_budgeted(hop, model):
            texts.append(
                f"The price of {model.name} is not known, so the budget in dollars cannot be kept. "
                f"Add Onceward(prices={{{model.name!r}: Price(input=..., output=...)}})."
            )
            errors.append(ModelError(texts[-1]))
            continue
        draft = _Draft(hop)
        turn = replace(turn, interrupted=threading.Event(), on_text=draft.pieces.append if streams else turn.on_text)
        task = Task(watch_model(ask, model, turn), model.timeout, turn.interrupted)
        answered = await hop.wait_for(task, meanwhile=draft.share)
        draft.discard()
        if not answered and task.abandon():
            if hop.cancelled_or_fenced():
                raise NoReply
            error = ModelError(f"It gave no answer within {spoken(task.limit)}.", "transient")
        elif task.error:
            error = _classified(task.error)
        elif not isinstance(task.value, Reply):
            error = ModelError(f"The model returned {type(task.value).__name__}, not a Reply.")
        elif task.value.stop == "refused":
            error = _RefusalError(f"The model refused ({clip(task.value.text.strip(), 500) or 'no reason given'}).")
            wasted += _priced(hop, model, task.value.usage)
        else:
            fallbacks: list[f.Fact] = (
                [f.ModelFailed(error=" ".join(texts), fell_back=True, usage=wasted)] if texts else []
            )
            return fallbacks, replace(task.value, model=model.name, usage=_priced(hop, model, task.value.usage))
        if isinstance(error, MalformedCallError):
            wasted += _priced(hop, model, error.usage)
        errors.append(error)
        texts.append(redact(str(error) if len(models) == 1 else f"{model.name}: {error}"))
        # Compaction fixes these, whereas a fallback model would have to take every later turn too.
        if error.kind == "overflow" or (isinstance(error, HistoryError) and hop.state.window.replies):
            break
    raise _gave_up(hop, errors, f.ModelFailed(error=" ".join(texts), usage=wasted))


def stuck(text: str, usage: Usage | None = None) -> NoReply:
    return NoReply(f.ModelFailed(error=text, usage=usage or Usage()), f.RunStuck(reason=_then_retry(text)))


def _then_retry(text: str) -> str:
    return f"{text.rstrip('.')}. Once that is mended, retry the run."


def _priced(hop: AgentHop, model: Model, usage: Usage) -> Usage:
    if usage.dollars and model.name not in hop.runtime.prices:
        return usage
    return replace(usage, dollars=hop.runtime.cost(model, usage))


def _classified(error: BaseException) -> ModelError:
    match error:
        case LedgerError():
            raise error
        case ModelError():
            return error
        case ToolError(retry=False):
            raise NoReply(f.StopRequested(status="failed", reason=redact(str(error))))
        case ToolError():
            return ModelError(str(error), "transient", retry_after=error.retry_after)
    return ModelError(f"The model raised {explain(error)}")


def _gave_up(hop: AgentHop, errors: list[ModelError], failure: f.ModelFailed) -> NoReply:
    text, state = failure.error, hop.state

    def any_is(kind: type[ModelError]) -> bool:
        return any(isinstance(each, kind) for each in errors)

    if errors[-1].kind == "overflow":
        if state.window.overflows < MAX_OVERFLOWS:
            return NoReply(failure.model_copy(update={"overflow": True}))
        remedy = "Even condensed, the request is too long for the model: shorten the instructions or tools."
        return stuck(f"{remedy} {text}", failure.usage)
    if isinstance(errors[-1], HistoryError):
        return NotAccepted("rejected", failure, _then_retry(text))
    if any_is(MalformedCallError):
        if state.corrections < MAX_CORRECTIONS:
            return NoReply(failure.model_copy(update={"notice": _MALFORMED}))
        remedy = "The model's tool calls keep being malformed: simplify the tools' schemas, or add a fallback model."
        return NotAccepted("failing", failure, _then_retry(f"{remedy} {text}"))
    if transient := [each for each in errors if each.kind == "transient"]:
        if state.model_failures >= MAX_FAILURES:
            reason = _then_retry(f"The model failed {MAX_FAILURES + 1} times in a row. The last time: {text}")
            return NotAccepted("failing", failure, reason)
        retry_at = min(hop.retry_at(state.model_failures, each.retry_after) for each in transient)
        return NoReply(failure.model_copy(update={"retry_at": retry_at}))
    if any_is(_RefusalError):
        remedy = "Send the run a message, or change its instructions or add a fallback model and then retry the run."
        return NotAccepted("refused", failure, f"{text} {remedy}")
    if any_is(RejectedError):
        return NotAccepted("rejected", failure, _then_retry(text))
    return stuck(text, failure.usage)
