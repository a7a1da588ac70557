"""What decides an agent's next move: a language model, or your own code."""

from collections.abc import Callable
from functools import cache, partial

from onceward.base.errors import ConfigurationError
from onceward.definitions.messages import (
    Attachment,
    Message,
    Model,
    ModelError,
    Reply,
    Result,
    ToolCall,
    ToolSpec,
    Turn,
    Usage,
)
from onceward.models.anthropic import AnthropicModel
from onceward.models.function import FunctionModel, call, reply
from onceward.models.openai import OllamaModel, OpenAICompatibleModel, OpenAIModel
from onceward.models.prices import Price

__all__ = [
    "AnthropicModel",
    "Attachment",
    "FunctionModel",
    "Message",
    "Model",
    "ModelError",
    "OllamaModel",
    "OpenAICompatibleModel",
    "OpenAIModel",
    "Price",
    "Reply",
    "Result",
    "ToolCall",
    "ToolSpec",
    "Turn",
    "Usage",
    "call",
    "reply",
]

_PROVIDERS: dict[str, Callable[[str], Model]] = {
    "anthropic": AnthropicModel,
    "bedrock": partial(AnthropicModel, bedrock=True),
    "openai": OpenAIModel,
    "ollama": OllamaModel,
    "compatible": OpenAICompatibleModel,
}


@cache
def resolve(name: str) -> Model:
    """The model for a name such as "openai:gpt-6.2-sol". Its SDK and its settings are read when it is first asked."""
    provider, _, model_id = name.partition(":")
    if provider not in _PROVIDERS or model_id.split() != [model_id]:
        forms = ", ".join(f"{each}:ID" for each in _PROVIDERS)
        raise ConfigurationError(f"No provider serves the model {name!r}. Use one of {forms}, or give a Model.")
    return _PROVIDERS[provider](model_id)
