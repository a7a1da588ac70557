"""Tables from dbt's artifacts: meaning, keys and lineage from a manifest, and types from its catalog."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from connectors.warehouse.errors import WarehouseError
from connectors.warehouse.tables import Column, ForeignKey, Layer, Table, full_name

Node = dict[str, Any]

MAX_BYTES = 500_000_000
_RELATIONS = ("model", "seed", "snapshot", "source")
_LAYERS: dict[Layer, set[str]] = {
    "temporary": {"tmp", "temp"},
    "intermediate": {"int", "intermediate", "utils", "utilities"},
    "staging": {"stg", "staging", "base"},
}


def read_dbt(path: Path) -> list[Table]:
    """Read the tables of a manifest, a folder of manifests, or a project that has `target/manifest.json`."""
    manifests = [path] if path.is_file() else sorted(path.glob("*manifest.json")) or [path / "target/manifest.json"]
    tables: list[Table] = []
    for manifest in manifests:
        if manifest.name.endswith("semantic_manifest.json"):
            continue
        catalog = manifest.with_name(manifest.name.replace("manifest", "catalog"))
        try:
            nodes = _nodes(manifest)
            if not all("resource_type" in node for node in nodes.values()):
                raise KeyError("resource_type")
            tables += _tables(nodes, _nodes(catalog) if catalog != manifest and catalog.is_file() else {})
        except (KeyError, TypeError, AttributeError) as error:
            raise WarehouseError(
                f"{manifest} is not a manifest as dbt writes it ({error!r}). Name the project's target folder."
            ) from None
    # A seed may also be declared as a source. The one with a description is kept.
    return list({each.full_name: each for each in sorted(tables, key=lambda each: bool(each.description))}.values())


def _nodes(path: Path) -> dict[str, Node]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise WarehouseError(f"{path} is over {MAX_BYTES // 10**6} MB. Compile a part of the project.")
        artifact = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise WarehouseError(f"{path} cannot be read: {error}. Run `dbt docs generate` to write it.") from None
    return {**artifact["nodes"], **(artifact.get("sources") or {})}


def _tables(nodes: dict[str, Node], catalog: dict[str, Node]) -> Iterator[Table]:
    names = {id: full_name(node["schema"], _name(node)) for id, node in nodes.items() if _can_be_queried(node)}
    tests: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes.values():
        if node.get("test_metadata") and not (node.get("config") or {}).get("where") and _parents(node):
            tests[node.get("attached_node") or _parents(node)[-1]].append(node)
    for id in names:
        node, built = nodes[id], catalog.get(id, {})
        yield Table(
            node["schema"],
            _name(node),
            _columns(node, built),
            node.get("description") or built.get("metadata", {}).get("comment") or "",
            keys=_keys(node, tests[id]),
            links=tuple(_links(id, tests[id], names)),
            layer=_layer(node),
            built_from=tuple(names[each] for each in _lineage(node, nodes, names)),
        )


def _can_be_queried(node: Node) -> bool:
    config = node.get("config") or {}
    built = config.get("materialized") != "ephemeral" and config.get("enabled") is not False
    return built and node["resource_type"] in _RELATIONS


def _name(node: Node) -> str:
    return str(node.get("alias") or node.get("identifier") or node["name"])


def _parents(node: Node) -> list[str]:
    return list((node.get("depends_on") or {}).get("nodes") or ())


def _lineage(node: Node, nodes: dict[str, Node], names: dict[str, str]) -> list[str]:
    """List the node's queryable parents, following ephemeral models to their own parents."""
    reached = list(dict.fromkeys(_parents(node)))
    for id in reached:
        if id not in names:
            reached += [each for each in _parents(nodes.get(id, {})) if each not in reached]
    return [id for id in reached if id in names]


def _layer(node: Node) -> Layer:
    """Infer a node's layer from dbt's conventions for folders, prefixes and suffixes."""
    if node["resource_type"] != "model":
        return "table" if node["resource_type"] == "snapshot" else "source"
    words = node["name"].lower().split("_")
    marks = {words[0], *({words[-1]} & _LAYERS["temporary"]), *(each.lower() for each in node.get("fqn", [])[1:-1])}
    return next((layer for layer, signs in _LAYERS.items() if marks & signs), "mart")


def _columns(node: Node, built: Node) -> tuple[Column, ...]:
    """List a node's columns. Documentation may name columns that are gone, so the catalog's list wins."""
    described = {name.casefold(): each for name, each in (node.get("columns") or {}).items()}
    return tuple(
        Column(
            each["name"],
            each.get("type") or each.get("data_type") or "",
            described.get(name.casefold(), {}).get("description") or each.get("comment") or "",
        )
        for name, each in (built.get("columns") or described).items()
    )


def _arguments(test: Node) -> Node:
    given = test["test_metadata"].get("kwargs") or {}
    return {**given, **(given.get("arguments") or {})}


def _keys(node: Node, tests: list[Node]) -> tuple[tuple[str, ...], ...]:
    keys = [node.get("primary_key")]
    for test in tests:
        if test["test_metadata"]["name"] == "unique":
            keys.append([_arguments(test).get("column_name", "")])
        keys.append(_arguments(test).get("combination_of_columns"))
    plain = (tuple(key) for key in keys if isinstance(key, list) and key and all(map(_is_a_name, key)))
    return tuple(dict.fromkeys(plain))


def _links(id: str, tests: list[Node], names: dict[str, str]) -> Iterator[ForeignKey]:
    for test in tests:
        own, other = _arguments(test).get("column_name"), _arguments(test).get("field")
        target = next((each for each in _parents(test) if each != id), id)
        if test["test_metadata"]["name"] == "relationships" and own and other and target in names:
            yield ForeignKey((own,), names[target], (other,))


def _is_a_name(column: object) -> bool:
    return isinstance(column, str) and bool(re.fullmatch(r"\w+", column))
