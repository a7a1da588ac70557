"""Instruments hops, model calls and tool calls: their spans, log lines and error reports.

Spans follow OpenTelemetry's GenAI conventions, without the attributes that hold content.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from onceward.base.errors import LedgerError, is_transient
from onceward.base.redaction import scrub
from onceward.base.threads import resolved, run_sync
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Model, Reply, Turn
from onceward.ledger.rows import RunRow, call_id
from onceward.state import facts as f
from onceward.telemetry import context, errors
from onceward.telemetry.errors import logger, report, trace
from onceward.telemetry.logs import runs_logger

_EXPORT_SECONDS = 3

_UNTRACED = nullcontext()
_PROVIDERS = {"bedrock": "aws.bedrock"}
_REPORTED = frozenset({f.RunStuck, f.RunEnded, f.CallHeld, f.OutcomeContradicted})
_WARNINGS = (f.ModelFailed, f.AttemptFailed, f.AttemptLost, f.LookupFailed)
_PLAIN_FIELDS = ("status", "hold", "model", "effect", "approved", "happened")


class _Tracing:
    """Finds the OpenTelemetry tracer, if there is to be one. Nothing of OpenTelemetry is imported otherwise."""

    def __init__(self) -> None:
        self._endpoint: str | None = None
        self._own: Any = None
        self._used: tuple[Any, Any] = (None, None)
        self._lock = threading.Lock()

    def configure(self, endpoint: str | None) -> None:
        with self._lock:
            if endpoint != self._endpoint:
                self._endpoint, self._own = endpoint, None

    def tracer(self) -> Any:
        """A tracer from the process's own provider, or else from a private one if an endpoint is set."""
        provider = _global_provider() or (self._endpoint and (self._own or self._start()))
        if not provider:
            return None
        if provider is not self._used[0]:
            self._used = provider, provider.get_tracer("onceward")
        return self._used[1]

    def flush(self, timeout: float) -> None:
        if flush := getattr(self._used[0], "force_flush", None):
            flush(int(timeout * 1000))

    def _start(self) -> Any:
        with self._lock:
            if self._endpoint and self._own is None:
                try:
                    self._own = _exporting_provider()
                except Exception as error:  # The endpoint may be meant for something else, and runs matter more.
                    self._endpoint = None
                    fix = "Install onceward[otel]" if isinstance(error, ImportError) else "Check the OTEL_* settings"
                    logger.warning("No spans are sent (%s). %s.", type(error).__name__, fix)
            return self._own


def _global_provider() -> Any:
    get_provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    provider = get_provider() if get_provider else None
    return None if type(provider).__name__ in ("ProxyTracerProvider", "NoOpTracerProvider") else provider


def _exporting_provider() -> Any:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "onceward"}))
    # A flush waits for the exporter, whose own ten seconds would hold up every answer while the collector is away.
    chosen = os.environ.keys() & {"OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT"}
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=None if chosen else _EXPORT_SECONDS)))
    return provider


@contextmanager
def span(tracer: Any, name: str, attributes: Mapping[str, Any], *, remote: bool = False) -> Iterator[Any]:
    """Open a span. An exception is recorded by its type alone."""
    from opentelemetry.trace import SpanKind, StatusCode

    kind = SpanKind.CLIENT if remote else SpanKind.INTERNAL
    with tracer.start_as_current_span(
        scrub(name),
        kind=kind,
        attributes=scrub(dict(attributes)),
        record_exception=False,
        set_status_on_exception=False,
    ) as opened:
        try:
            yield opened
        except BaseException as error:
            opened.set_attribute("error.type", type(error).__name__)
            opened.set_status(StatusCode.ERROR)
            raise


tracing = _Tracing()


def hop_span(run: RunRow) -> AbstractContextManager[Any]:
    if (tracer := tracing.tracer()) is None:
        return _UNTRACED
    return span(tracer, f"invoke_agent {run.agent}", _attributes("invoke_agent") | {"onceward.hop": run.hops + 1})


async def watch_model(ask: Callable[[Model, Turn], Any], model: Model, turn: Turn) -> Any:
    try:
        if (tracer := tracing.tracer()) is None:
            return await resolved(ask(model, turn))
        provider, _, name = model.name.partition(":")
        attributes = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider)}
        attributes |= {"gen_ai.request.model": name or provider}
        with span(tracer, f"chat {name or provider}", _attributes("chat") | attributes, remote=bool(name)) as opened:
            reply = await resolved(ask(model, turn))
            if isinstance(reply, Reply):
                opened.set_attributes(_outcome(reply))
            return reply
    except BaseException as error:
        if log_context := context.current.get():
            log_context.cause = error
        raise


async def watch_tool(name: str, ctx: Context, function: Callable[[Context, Any], Any], args: Any) -> Any:
    try:
        if (tracer := tracing.tracer()) is None:
            return await resolved(function(ctx, args))
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": ctx.call_id, "onceward.attempt": ctx.attempt}
        with span(tracer, f"execute_tool {name}", _attributes("execute_tool") | attributes):
            return await resolved(function(ctx, args))
    except (Exception, SystemExit) as error:
        _log_raised("The tool %s raised an exception.", name, error, tool=name, call=ctx.call_id)
        raise


def run_callback(name: str, ctx: Context, function: Callable[[Context, Any], Any], args: Any) -> Any:
    """Run a `when`, `preview` or `identity` to its end. `name` is for the log, as in "preview of pay"."""
    try:
        return run_sync(function(ctx, args))
    except (Exception, SystemExit) as error:
        _log_raised("The callback %s raised an exception.", name, error, call=ctx.call_id)
        raise


def _log_raised(template: str, name: str, error: BaseException, **tags: Any) -> None:
    if isinstance(error, ToolError | LedgerError):
        return  # A refusal is an answer, and a fault of the ledger is reported by its step.
    if is_transient(error):
        runs_logger.warning(f"{template}\n%s", name, trace(error), extra={"onceward": tags})
    else:
        report(template, name, error=error, to=runs_logger, **tags)
    # Where nobody has set up logging, the lines above go nowhere, and a bug in the user's code must still be seen.
    if not logger.hasHandlers() and all(isinstance(each, logging.NullHandler) for each in runs_logger.handlers):
        text = trace(error, with_text=errors.shows_text_unlogged)
        logger.warning(f"{template} (%s)\n%s", name, tags["call"], text)


def committed(run: RunRow, facts: Sequence[f.Fact]) -> None:
    """Log and report new facts. Call it after the transaction, so that nothing is logged which did not happen."""
    cause = None
    if log_context := context.current.get():
        cause, log_context.cause = log_context.cause, None
    verbose = runs_logger.isEnabledFor(logging.INFO)
    for seq, fact in enumerate(facts, run.seq - len(facts) + 1):
        if verbose:
            level = logging.WARNING if isinstance(fact, _WARNINGS) else logging.INFO
            runs_logger.log(level, "%s of %s", fact.kind, run.id, extra={"onceward": _fields(run, seq, fact)})
        if type(fact) in _REPORTED:
            _report_fact(run, fact, cause)


def _report_fact(run: RunRow, fact: f.Fact, cause: BaseException | None) -> None:
    match fact:
        case f.RunStuck():
            report("A run is stuck. `onceward show %s` says why.", run.id, error=cause, to=runs_logger)
        case f.RunEnded(status="failed"):
            report("A run failed. `onceward show %s` says why.", run.id, error=cause, to=runs_logger)
        case f.CallHeld(hold="unknown_outcome"):
            call = call_id(run.id, fact.call)
            report(
                "A write's outcome is unknown. Find out, then `onceward resolve %s`.", call, to=runs_logger, call=call
            )
        case f.CallHeld(hold="sender", still=False):
            call = call_id(run.id, fact.call)
            text = "A write's outcome is unknown, and %s may still be sent. `onceward show %s` says what it waits for."
            report(text, call, run.id, to=runs_logger, call=call)
        case f.OutcomeContradicted():
            report("%s: %s", call := call_id(run.id, fact.call), fact.text, call=call)


def _fields(run: RunRow, seq: int, fact: f.Fact) -> dict[str, Any]:
    values = vars(fact)
    fields = {"fact": fact.kind, "seq": seq} | {name: values[name] for name in _PLAIN_FIELDS if name in values}
    if values.get("call") is not None:
        fields["call"] = call_id(run.id, values["call"])
    if isinstance(fact, f.IntentRecorded | f.ApprovalRequested):  # Only these name a tool that is known to exist.
        fields["tool"] = fact.tool
    if isinstance(fact, f.ModelReplied):
        fields |= {name: getattr(fact.usage, name) for name in ("input_tokens", "output_tokens", "dollars")}
    return fields


def _attributes(operation: str) -> dict[str, Any]:
    attributes = {"gen_ai.operation.name": operation}
    if log_context := context.current.get():
        attributes |= {"gen_ai.agent.name": log_context.agent, "gen_ai.conversation.id": log_context.run_id}
        attributes |= {"onceward.tenant": log_context.tenant}
    return attributes


def _outcome(reply: Reply) -> dict[str, Any]:
    finished = {"truncated": "length", "refused": "content_filter"}.get(reply.stop)
    return {
        "gen_ai.response.finish_reasons": [finished or ("tool_call" if reply.calls else "stop")],
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": reply.usage.cache_write_tokens,
    }
