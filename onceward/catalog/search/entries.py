"""What is searched, and what a search returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_MAX_NODES = 500
_BRANCHES = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NESTING = ("properties", "$defs", "definitions", *_BRANCHES)


@dataclass(frozen=True)
class Entry:
    """A tool, or anything else with a name, a description and a JSON Schema, such as a table."""

    name: str
    description: str = ""
    schema: Mapping[str, Any] = field(default_factory=dict, hash=False)
    use_when: Sequence[str] = ()
    """An operator's hints."""
    queries: Sequence[str] = ()
    """Likely queries, written by a model."""


@dataclass(frozen=True)
class Hit:
    name: str
    score: float
    """Comparable within one search only."""
    weak: bool = False
    """The match is poor, even if it is the best there is."""


@dataclass(frozen=True)
class Parameters:
    """The text in a schema, outermost first."""

    names: list[str]
    descriptions: list[str]
    values: list[str]


def parameters_of(schema: object) -> Parameters:
    """Collect the text in a schema, which a server wrote and so may be of any shape, size or depth."""
    found = Parameters([], [], [])
    nodes = [schema]
    for node in nodes:
        if not isinstance(node, dict | Mapping):
            continue
        if isinstance(description := node.get("description"), str):
            found.descriptions.append(description)
        if isinstance(values := node.get("enum"), list):
            found.values.extend(value for value in values[:100] if isinstance(value, str))
        children: list[object] = []
        for key in _NESTING:
            child = node.get(key)
            if child is None:
                continue
            if key in _BRANCHES:
                children += child if isinstance(child, list) else [child]
            elif isinstance(child, dict | Mapping):
                children += child.values()
                if key == "properties":
                    found.names.extend(map(str, child))
        nodes += children[: _MAX_NODES - len(nodes)]
    return found
