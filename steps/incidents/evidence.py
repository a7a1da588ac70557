"""What each look-up returned, and the selection of its lines that a model sees, within a budget of tokens."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from pydantic import BaseModel

from onceward import redact
from steps.incidents.log_templates import MAX_LINE, condense, severity

_SHORT = 300
_RARE = 3

_LINE = 500
_OPENING = 8
_UNRELATED_SHARE = 0.25
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,3}|\d{1,2}|\S")


@dataclass(frozen=True)
class EvidenceLine:
    text: str
    severity: int = 0
    rare: bool = False


@dataclass
class Evidence:
    source: str
    lines: list[EvidenceLine]
    targeted: bool = False
    """Whether the look-up was specific to this alert."""
    note: str = ""


def verbatim(source: str, lines: Iterable[str], *, targeted: bool = False) -> Evidence:
    kept = [EvidenceLine(text, severity(text)) for line in lines if (text := " ".join(line[:MAX_LINE].split()))]
    return Evidence(source, kept, targeted, "" if kept else "It shows nothing.")


def condensed(source: str, lines: Iterable[str], *, targeted: bool = False) -> Evidence:
    """Condense lines to templates, unless they are few and hardly repeat."""
    rest = iter(lines)
    head = list(islice(rest, _SHORT + 1))
    summary = condense(chain(head, rest))
    if summary.lines <= _SHORT and 2 * len(summary.templates) >= sum(bool(line.strip()) for line in head):
        return verbatim(source, head, targeted=targeted)
    note = f"{summary.lines:,} lines in {len(summary.templates):,} templates."
    if left := sum(summary.unsorted):
        note += f" {left:,} lines fitted none, {sum(summary.unsorted[2:]):,} of them errors: search for those."
    kept = [EvidenceLine(" ".join(str(each).split()), each.severity, each.count <= _RARE) for each in summary.templates]
    return Evidence(source, kept, targeted, note)


class Excerpt(BaseModel):
    source: str
    note: str = ""
    lines: list[str] = []


def tokens_in(text: str) -> int:
    """Estimate a text's tokens on the high side, since every provider counts differently."""
    return max(len(_PIECE.findall(text)), len(text.encode(errors="replace")) // 4)


@dataclass(frozen=True)
class _Candidate:
    score: float
    evidence: int
    line: int
    related: bool


def select(
    sources: Sequence[Evidence], budget: int, subjects: Collection[str] = (), words: Collection[str] = ()
) -> list[Excerpt]:
    """Pick the lines that fit `budget`, best source first. `subjects` and `words` come from the alert."""
    subject, topic = _any_of(subjects), _any_of(words)
    ranked = [each for index, evidence in enumerate(sources) for each in _rank(index, evidence, subject, topic)]
    ranked.sort(key=lambda each: -each.score)
    # An error elsewhere may be the cause, so it gets a share; but it must not bury what is known to be related.
    for_unrelated = budget * _UNRELATED_SHARE if any(each.related for each in ranked) else budget
    chosen: dict[int, dict[int, str]] = {index: {} for index, x in enumerate(sources) if x.targeted and not x.lines}
    budget -= sum(_overhead(sources[index]) for index in chosen)
    shown_by: dict[str, int] = {}
    for each in ranked:
        evidence, room = sources[each.evidence], budget if each.related else min(budget, for_unrelated)
        text = evidence.lines[each.line].text
        if room < len(text[:_LINE]) / 8 or (len(text) > 40 and text in shown_by):
            continue
        shown = redact(text, _LINE)
        cost = (
            tokens_in(json.dumps(shown, ensure_ascii=False)) + 1 + (each.evidence not in chosen) * _overhead(evidence)
        )
        if cost <= room:
            chosen.setdefault(each.evidence, {})[each.line] = shown
            shown_by[text] = each.evidence
            budget -= cost
            for_unrelated -= 0 if each.related else cost
    order = sorted(chosen, key=lambda index: not chosen[index])
    return [_excerpt(sources[index], [text for _, text in sorted(chosen[index].items())]) for index in order]


def _rank(index: int, evidence: Evidence, subject: re.Pattern[str], topic: re.Pattern[str]) -> Iterator[_Candidate]:
    lines = evidence.lines
    opening = [evidence.source, *(each.text for each in lines[:2])]
    about = evidence.targeted or any(map(subject.search, opening))
    scored = []
    for number, line in enumerate(lines):
        related = about or bool(subject.search(line.text))
        if related or line.severity >= 2:
            near_error = any(each.severity >= 2 for each in lines[max(number - 2, 0) : number + 3])
            score = 1.0 + 2 * line.severity + near_error + (number < _OPENING) / 2
            score += 2 * bool(topic.search(line.text)) + 3 * (line.rare and line.severity >= 2)
            scored.append((score * (3 if related else 1), number, related))
    # Each further line of one source counts for less, so that no source crowds out the others.
    for place, (score, number, related) in enumerate(sorted(scored, key=lambda each: (-each[0], -each[1]))):
        yield _Candidate(score / (1 + place / 30), index, number, related)


def _any_of(names: Collection[str]) -> re.Pattern[str]:
    return re.compile(rf"(?i)(?<![a-z0-9])(?:{'|'.join(map(re.escape, names)) or '(?!)'})(?![a-z0-9])")


def _excerpt(evidence: Evidence, lines: list[str]) -> Excerpt:
    left_out = len(evidence.lines) - len(lines)
    note = f"{evidence.note} {left_out:,} not shown." if left_out else evidence.note
    return Excerpt(source=redact(evidence.source, 300), note=note.strip(), lines=lines)


def _overhead(evidence: Evidence) -> int:
    return tokens_in(_excerpt(evidence, []).model_dump_json()) + 1
