"""A durable runtime for LLM agents whose effects must happen once."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from onceward.app.approvals import ApprovalRequest
    from onceward.app.calls import CallResult
    from onceward.app.run import Receipt, Run
    from onceward.app.telemetry import flush_telemetry
    from onceward.base.errors import (
        ConfigurationError,
        ConflictError,
        InvalidInputError,
        LedgerError,
        NotAllowedError,
        NotFoundError,
        OncewardError,
    )
    from onceward.base.redaction import redact
    from onceward.definitions.agent import Agent, Schedule, SharedLimit, Throttle
    from onceward.definitions.approval import Approval, Principal, default_approvers
    from onceward.definitions.context import Context
    from onceward.definitions.effects import NOT_DONE, Keyed, Read, Reconciled, ToolError, Transactional
    from onceward.definitions.pending import Pending, ask_person, sleep, wait_for_signal
    from onceward.definitions.preview import Preview
    from onceward.definitions.tool import Tool, tool
    from onceward.definitions.webhooks import Callback, Delivery, Signal, Start, Steer, Webhook
    from onceward.definitions.workflow import (
        CallError,
        Cancelled,
        Denied,
        Expired,
        Failed,
        Flow,
        Voided,
        Workflow,
        workflow,
    )
    from onceward.service import Onceward
    from onceward.telemetry.logs import JsonFormatter

__all__ = [
    "NOT_DONE",
    "Agent",
    "Approval",
    "ApprovalRequest",
    "CallError",
    "CallResult",
    "Callback",
    "Cancelled",
    "ConfigurationError",
    "ConflictError",
    "Context",
    "Delivery",
    "Denied",
    "Expired",
    "Failed",
    "Flow",
    "InvalidInputError",
    "JsonFormatter",
    "Keyed",
    "LedgerError",
    "NotAllowedError",
    "NotFoundError",
    "Onceward",
    "OncewardError",
    "Pending",
    "Preview",
    "Principal",
    "Read",
    "Receipt",
    "Reconciled",
    "Run",
    "Schedule",
    "SharedLimit",
    "Signal",
    "Start",
    "Steer",
    "Throttle",
    "Tool",
    "ToolError",
    "Transactional",
    "Voided",
    "Webhook",
    "Workflow",
    "ask_person",
    "default_approvers",
    "flush_telemetry",
    "redact",
    "sleep",
    "tool",
    "wait_for_signal",
    "workflow",
]

# Each name loads on first use: declaring a tool needs no database, and pytest imports this package for its plugin.
_MODULES = {
    "Agent": "definitions.agent",
    "Approval": "definitions.approval",
    "ApprovalRequest": "app.approvals",
    "CallError": "definitions.workflow",
    "CallResult": "app.calls",
    "Callback": "definitions.webhooks",
    "Cancelled": "definitions.workflow",
    "ConfigurationError": "base.errors",
    "ConflictError": "base.errors",
    "Context": "definitions.context",
    "Delivery": "definitions.webhooks",
    "Denied": "definitions.workflow",
    "Expired": "definitions.workflow",
    "Failed": "definitions.workflow",
    "Flow": "definitions.workflow",
    "InvalidInputError": "base.errors",
    "JsonFormatter": "telemetry.logs",
    "Keyed": "definitions.effects",
    "LedgerError": "base.errors",
    "NOT_DONE": "definitions.effects",
    "NotAllowedError": "base.errors",
    "NotFoundError": "base.errors",
    "Onceward": "service",
    "OncewardError": "base.errors",
    "Pending": "definitions.pending",
    "Preview": "definitions.preview",
    "default_approvers": "definitions.approval",
    "Principal": "definitions.approval",
    "Read": "definitions.effects",
    "Receipt": "app.run",
    "Reconciled": "definitions.effects",
    "Run": "app.run",
    "Schedule": "definitions.agent",
    "SharedLimit": "definitions.agent",
    "Signal": "definitions.webhooks",
    "Start": "definitions.webhooks",
    "Steer": "definitions.webhooks",
    "Throttle": "definitions.agent",
    "Tool": "definitions.tool",
    "ToolError": "definitions.effects",
    "Transactional": "definitions.effects",
    "Voided": "definitions.workflow",
    "Webhook": "definitions.webhooks",
    "Workflow": "definitions.workflow",
    "ask_person": "definitions.pending",
    "flush_telemetry": "app.telemetry",
    "redact": "base.redaction",
    "sleep": "definitions.pending",
    "tool": "definitions.tool",
    "wait_for_signal": "definitions.pending",
    "workflow": "definitions.workflow",
}

if not typing.TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'onceward' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"onceward.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
