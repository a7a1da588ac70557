"""Find the descriptions that search will do badly with."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onceward.catalog.search.bm25 import filler, spaced, terms
from onceward.catalog.search.entries import Entry

_FEWEST_NEW_TERMS = 2
_MAX_CHARS = 2000
_CONFUSABLE = 0.8
_RAREST_TERMS = 4
_MAX_CANDIDATES = 25


@dataclass(frozen=True)
class LintFinding:
    name: str
    problem: str
    remedy: str


def lint(entries: Iterable[Entry]) -> list[LintFinding]:
    """List the problems with the entries' descriptions, sorted by name."""
    entries = list(entries)
    findings = [*(finding for entry in entries for finding in _faults(entry)), *_confusions(entries)]
    return sorted(findings, key=lambda finding: finding.name)


def _prose(entry: Entry) -> set[str]:
    return set(terms(" ".join([entry.description[:_MAX_CHARS], *entry.use_when])))


def _faults(entry: Entry) -> Iterator[LintFinding]:
    remedy = "Say what it does, to what, and when to use it, or add a 'use when' hint."
    if not (entry.description.strip() or entry.use_when):
        yield LintFinding(entry.name, "It has no description.", remedy)
    elif len(_prose(entry) - filler() - set(terms(entry.name))) < _FEWEST_NEW_TERMS:
        yield LintFinding(entry.name, "Its description says little more than its name.", remedy)
    if len(entry.description) > _MAX_CHARS:
        yield LintFinding(
            entry.name,
            f"Its description has {len(entry.description):,} characters, which every search that finds it pays for.",
            f"Put its purpose first, and keep it under {_MAX_CHARS:,}.",
        )
    properties = entry.schema.get("properties") if isinstance(entry.schema, Mapping) else None
    if isinstance(properties, Mapping) and (
        cryptic := [str(name) for name, schema in properties.items() if _is_cryptic(str(name), schema)]
    ):
        yield LintFinding(
            entry.name,
            f"Nothing says what these parameters mean: {', '.join(cryptic[:10])}.",
            "Describe them, or give them fuller names.",
        )


def _is_cryptic(name: str, schema: object) -> bool:
    explained = isinstance(schema, Mapping) and any(schema.get(key) for key in ("description", "enum", "$ref"))
    words = [word for word in spaced(name).casefold().split() if not word.isdigit()]
    vague = all(
        (len(word) < 3 and word.isascii()) or word in ("arg", "args", "data", "param", "params") for word in words
    )
    return vague and not explained


def _confusions(entries: Sequence[Entry]) -> Iterator[LintFinding]:
    """Find near-duplicate descriptions by the cosine of their terms, comparing only those that share a rare term."""
    prose = [_prose(entry) for entry in entries]
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for position, own in enumerate(prose):
        for term in own:
            holders[term].append(position)
    weights = {term: math.log(1 + len(entries) / len(own)) ** 2 for term, own in holders.items()}
    masses = [sum(map(weights.__getitem__, own)) for own in prose]
    for position, own in enumerate(prose):
        shared = sorted((term for term in own if len(holders[term]) > 1), key=lambda term: (-weights[term], term))
        candidates = Counter(other for term in shared[:_RAREST_TERMS] for other in holders[term][: _MAX_CANDIDATES * 4])
        alike = [
            repr(entries[other].name)
            for other, _ in candidates.most_common(_MAX_CANDIDATES)
            if other != position
            and sum(map(weights.__getitem__, own & prose[other]))
            >= _CONFUSABLE * math.sqrt(masses[position] * masses[other])
        ]
        if alike:
            yield LintFinding(
                entries[position].name,
                f"Its description is nearly that of {', '.join(alike[:3])}{' and others' if len(alike) > 3 else ''}.",
                "Say what sets it apart, in the description or in a 'use when' hint.",
            )
