"""Condenses a log of any length to templates with counts and severities, in one pass and in bounded memory.

Lines that differ only in words with a digit share a template. Where many still look alike, as when they hold user
names, the words that vary are dropped too. Each severity has its own quota, so routine lines cannot displace errors.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import eq

_CRITICAL = re.compile(
    r"(?i)fatal|panic|\bcrit(?:ical)?\b|emerg|segfault|segmentation|\boom|out ?of ?memory|deadlock|corrupt|no space"
)
_ERROR = re.compile(
    r"(?i)error|\berr\b|exception|traceback|fail|severe|denied|refused|reject|timed? ?out|unable|cannot|can't|could not"
    r"|not found|no such|invalid|insufficient|exceed|exhaust|unavailable|unreachable|unhealthy|unauthori[sz]ed"
    r"|forbidden|crash|killed|evict|back-?off|expired|throttl|caused by|unschedulable|status-5\d\d|^E\d{4} "
)
_WARNING = re.compile(r"(?i)warn|retry|slow|pending|terminated|not ?ready|restart|exit code|status-4\d\d")
_NEGATED = re.compile(r"""(?i)\b(?:no|0|without) (?:errors?|failures?|failed)\b|errors?"?[=:] ?(?:0|null|false)\b""")


def severity(line: str) -> int:
    """Rate a line: 0 is ordinary, 1 a warning, 2 an error and 3 critical."""
    line = _NEGATED.sub("", line)
    return 3 if _CRITICAL.search(line) else 2 if _ERROR.search(line) else 1 if _WARNING.search(line) else 0


MAX_TEMPLATES = 2000
"""The limit for each severity."""
MAX_LINE = 2000

_MAX_WORDS = 60
_MAX_SHAPES = 10_000
_MIN_VARIANTS, _MAX_SIBLINGS = 12, 60
_ALIKE = 0.6
_ANY = "<*>"

_MARKS = "\"',;=:()[]{}|"
_SEPARATORS = str.maketrans(_MARKS, " " * len(_MARKS))
_WORD = re.compile(rf"[^\s{re.escape(_MARKS)}]+")
_DIGIT = re.compile(r"\d")
# Status codes are kept, unlike other numbers: one 500 among a million 200s is the line that matters.
_STATUS = re.compile(r'(?:tatus|ode|HTTP/\d(?:\.\d)?)"?[=: ] ?"?([45]\d\d)\b')
_LEVEL = re.compile(r'"(?:level|severity)": ?([456]0)\b')
_NUMBERED_LEVELS = {"40": "warn", "50": "error", "60": "fatal"}
_CALENDAR = frozenset(re.findall("...", "JanFebMarAprMayJunJulAugSepOctNovDecMonTueWedThuFriSatSun"))
_TIME = re.compile(
    r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d/\w{3}/\d{4}:|\b[A-Z][a-z]{2} +\d\d? )?"
    r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
)


@dataclass(slots=True)
class Template:
    words: list[str]
    severity: int
    first: str
    first_line: int
    last: str = ""
    last_line: int = 0
    count: int = 0

    def __str__(self) -> str:
        """A warning or error is shown as it was, since its numbers may be the point."""
        if self.count == 1:
            return f"[line {self.first_line}] {self.first}"
        times = [found[0] for line in (self.first, self.last) if (found := _TIME.search(line))]
        when = f", {times[0]} to {times[1]}" if len(times) == 2 else ""
        text = self.first
        if not self.severity:
            fixed = set(self.words)
            text = _WORD.sub(lambda word: word[0] if word[0] in fixed else _ANY, _TIME.sub("", text, count=1))
        return f"[{self.count:,} times, lines {self.first_line} to {self.last_line}{when}] {text.strip()}"


@dataclass
class LogSummary:
    templates: list[Template] = field(default_factory=list)
    lines: int = 0
    unsorted: list[int] = field(default_factory=lambda: [0] * 4)
    """By severity, how many lines were dropped because the quota of templates was full."""


def condense(lines: Iterable[str]) -> LogSummary:
    miner, has_digit = _TemplateMiner(), _DIGIT.search
    known: dict[str, Template] = {}
    number = 0
    for number, whole in enumerate(lines, 1):
        if not (line := whole[:MAX_LINE].rstrip()):
            continue
        words = [x if x.isalpha() or not has_digit(x) else _ANY for x in line.translate(_SEPARATORS).split()]
        if status := _STATUS.search(line):
            words.insert(0, f"status-{status[1]}")
        if line[0] == "{" and (level := _LEVEL.search(line)):
            words.insert(0, _NUMBERED_LEVELS[level[1]])
        elif line[0] in "EF" and line[1:5].isdigit():  # The header of Kubernetes' own components.
            words.insert(0, "error")
        shape = " ".join(words)
        if (template := known.get(shape)) is None:
            weight = max(severity(line), severity(words[0]) if words else 0)
            if (template := miner.place(words, weight, line, number)) is None:
                continue
            if len(known) >= _MAX_SHAPES:
                known.clear()
            known[shape] = template
        template.count += 1
        template.last, template.last_line = line, number
    miner.summary.lines = number
    return miner.summary


class _TemplateMiner:
    def __init__(self) -> None:
        self.summary = LogSummary()
        self._siblings: dict[tuple[object, ...], list[Template]] = defaultdict(list)
        self._room = [MAX_TEMPLATES] * 4

    def place(self, words: list[str], weight: int, line: str, number: int) -> Template | None:
        words = [_ANY if x in _CALENDAR else x for x in words[:_MAX_WORDS]]
        status = words[0] if words and re.fullmatch(r"status-\d{3}", words[0]) else None
        siblings = self._siblings[weight, len(words), status]
        # Only the siblings last used are kept for comparison, so that the cost of a line is bounded.
        for each in siblings:
            if each.words == words:
                return each
        if cluster := self._find_cluster(siblings, words):
            cluster.words = [old if old == new else _ANY for old, new in zip(cluster.words, words, strict=True)]
            siblings.remove(cluster)
            siblings.append(cluster)
            return cluster
        if not self._room[weight]:
            self.summary.unsorted[weight] += 1
            return None
        self._room[weight] -= 1
        self.summary.templates.append(template := Template(words, weight, line, number))
        siblings[:] = [*siblings[-_MAX_SIBLINGS:], template]
        return template

    @staticmethod
    def _find_cluster(siblings: list[Template], words: list[str]) -> Template | None:
        """Find a template to merge into. A word becomes a wildcard only once many lines vary at its position."""
        if len(siblings) < _MIN_VARIANTS:
            return None
        needed = _ALIKE * len(words)
        alike = [each for each in siblings if sum(map(eq, each.words, words)) >= needed]
        if len(alike) < _MIN_VARIANTS:
            return None
        cluster = alike[-1]
        for place, (old, new) in enumerate(zip(cluster.words, words, strict=True)):
            if old not in (new, _ANY) and len({each.words[place] for each in alike}) < _MIN_VARIANTS:
                return None
        return cluster
