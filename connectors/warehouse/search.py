"""Finds the tables for a question: the catalog's ranking, adjusted for joins, dbt layers and abbreviations."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from connectors.warehouse.tables import Layer, Table
from onceward.catalog import Embedder, Entry, Hit, index_of

_CANDIDATES = 200
_LAYER_WEIGHT: dict[Layer, float] = {
    "mart": 1,
    "table": 1,
    "staging": 0.7,
    "intermediate": 0.6,
    "source": 0.6,
    "temporary": 0.3,
}
_ABBREVIATION = re.compile(r"\b(?:[A-Z]{2,5}|[A-Za-z][&/][A-Za-z])\b")
_JOINING_WORDS = {"and", "of", "per", "to"}


class TableSearch:
    """Ranks tables by their own text and that of the tables they join, since a question's words span a join."""

    def __init__(
        self, tables: Sequence[Table], embedder: Embedder | str | None = None, cache: Path | None = None
    ) -> None:
        self._tables = {each.full_name: each for each in tables}
        self._joined: defaultdict[str, set[str]] = defaultdict(set)
        for name, table in self._tables.items():
            for other in {link.table for link in table.links} & self._tables.keys() - {name}:
                self._joined[name].add(other)
                self._joined[other].add(name)
        self._own = index_of(map(_entry, tables), embedder, cache=cache)
        self._surroundings = index_of(map(self._with_joined_tables, self._tables))
        self._spelled_out = _phrases(tables)

    def search(self, question: str, k: int = 10) -> list[Hit]:
        query = self._expanded(question)
        hits = self._own.search(query, _CANDIDATES)
        own, around = _scaled(hits), _scaled(self._surroundings.search(query, _CANDIDATES))
        firm = {hit.name for hit in hits if not hit.weak}

        def score(name: str) -> float:
            return (own.get(name, 0) + around.get(name, 0)) * _LAYER_WEIGHT[self._tables[name].layer]

        asked_for = question.strip().casefold()
        ranked = [Hit(name, score(name), weak=name not in firm) for name in own | around]
        ranked.sort(key=lambda hit: (asked_for != self._tables[hit.name].name.casefold(), -hit.score, hit.name))
        return ranked[:k]

    def _with_joined_tables(self, name: str) -> Entry:
        joined = [self._tables[each] for each in sorted(self._joined.get(name, ()))]
        table = self._tables[name]
        return Entry(
            name,
            " ".join([table.description, *(each.name for each in joined)]),
            {"properties": {column.name: {} for each in (table, *joined) for column in each.columns}},
        )

    def _expanded(self, question: str) -> str:
        """Add the words for each abbreviation that no table has, such as GL, if one table name has those initials."""
        unknown = [
            each for each in _ABBREVIATION.findall(question[:2000]) if not (each.isalpha() and self._own.knows_of(each))
        ]
        phrases = [self._spelled_out.get(re.sub(r"\W", "", each).lower(), ()) for each in unknown]
        return " ".join([question, *(phrase for each in phrases if len(each) == 1 for phrase in each)])


def _entry(table: Table) -> Entry:
    columns = {each.name: {"description": each.description} for each in table.columns}
    return Entry(table.full_name, table.description, {"properties": columns})


def _scaled(hits: list[Hit]) -> dict[str, float]:
    """Scale the scores to between 0 and 1. With an embedder, raw scores can be negative."""
    floor = min([0, *(hit.score for hit in hits)])
    return {hit.name: (hit.score - floor) / (hits[0].score - floor or 1) for hit in hits}


def _phrases(tables: Sequence[Table]) -> dict[str, set[str]]:
    """Index the trailing words of each mart's or plain table's name by their initials."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for table in tables:
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", table.name).lower())
        for start in range(len(words) - 1) if _LAYER_WEIGHT[table.layer] == 1 else ():
            phrase = [word for word in words[start:] if word not in _JOINING_WORDS]
            found["".join(word[0] for word in phrase)].add(" ".join(phrase))
    return found
