"""Lays out the usage page's bar charts. A template draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from onceward.app.views import UsageReport, UsageTotal
from onceward.web.console.render import dollars, span

_MOST_BARS = 92
_ROUND_SPANS = (2, 10, 30, 60, 120, 600, 1800, 3600, *(hours * 3600 for hours in (2, 4, 8, 12, 24, 48)))

Measure = Callable[[Sequence[UsageTotal]], float]


@dataclass(frozen=True)
class Bar:
    """One bar, measured in per cent of the chart."""

    left: float
    width: float
    height: float
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    total: str
    bars: list[Bar]
    top: str
    middle: str
    first: str
    last: str
    days_per_bar: int
    description: str


def charts_of(report: UsageReport) -> list[Chart]:
    first = date.fromisoformat(report.since)
    days = (date.fromisoformat(report.until) - first).days + 1
    step = math.ceil(days / _MOST_BARS)
    groups: list[list[UsageTotal]] = [[] for _ in range(math.ceil(days / step))]
    for total in report.by_day:
        groups[(date.fromisoformat(total.name) - first).days // step].append(total)

    def day(number: int) -> str:
        return f"{first + timedelta(days=number):%d %b %Y}".lstrip("0")

    def chart(title: str, measure: Measure, show: Callable[[float], str], ceiling: Callable[[float], float]) -> Chart:
        values = [measure(each) for each in groups]
        top, slot = ceiling(most := max(values)), 100 / len(groups)
        when = "on" if step == 1 else f"in the {step} days from"
        bars = [
            Bar((at + 0.14) * slot, 0.72 * slot, max(100 * value / top, 1), f"{show(value)} {when} {day(at * step)}")
            for at, value in enumerate(values)
            if value
        ]
        peak = f"The highest is {show(most)} {when} {day(values.index(most) * step)}." if most else "There is none."
        total = show(measure([report.total]))
        return Chart(title, total, bars, show(top), show(top / 2), day(0), day(days - 1), step, f"{title}. {peak}")

    return [
        chart("Runs", lambda group: sum(x.runs for x in group), _whole, lambda most: _round_up(max(most, 2))),
        chart("Tokens", lambda group: sum(x.tokens for x in group), _whole, lambda most: _round_up(max(most, 2))),
        chart("Cost", lambda group: sum(x.dollars for x in group), dollars, lambda most: _round_up(max(most, 0.001))),
        chart("Mean wait for approval", _mean_wait, span, _round_span),
    ]


def _mean_wait(group: Sequence[UsageTotal]) -> float:
    decisions = sum(each.decisions for each in group)
    return sum((each.mean_wait or 0) * each.decisions for each in group) / decisions if decisions else 0


def _whole(number: float) -> str:
    return f"{number:,.0f}"


def _round_up(number: float) -> float:
    """Round up to a number whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(number))
    return next(each * unit for each in (1, 2, 4, 6, 8, 10) if each * unit >= number)


def _round_span(seconds: float) -> float:
    return next((each for each in _ROUND_SPANS if each >= seconds), None) or _round_up(seconds / 86400) * 86400
