"""Onceward's tools in a Pydantic AI agent, and such an agent in an Onceward run."""

from onceward.integrations.pydantic_ai.durable import OncewardDurability, as_workflow
from onceward.integrations.pydantic_ai.tools import toolset

__all__ = ["OncewardDurability", "as_workflow", "toolset"]
