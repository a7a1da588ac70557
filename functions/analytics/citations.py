"""Appends to an answer the SQL behind it, and flags the figures that no result supports.

Both come from the run's record, so a model cannot misquote them.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from textwrap import indent

from onceward.models import Message, Reply, Result, Turn
from steps.analytics import look_up_values, run_sql

_FIGURE = re.compile(
    r"(?<![\w.])(\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d{1,27})(\.\d{1,20})?"
    r"( ?%| percent| thousand| [mb]illion|[kKMB]|bn|m)?(?!\w)"
)
_NUMBER = re.compile(r"\d{1,27}(?:\.\d+)?(?:e[+-]?\d\d?)?")
_NOT_FIGURES = re.compile(r"(?m)^\s*\d+[.)] |\S+\.(?:png|svg|csv|json|sql)\b")
_POWERS = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}


def with_sources(turn: Turn, final: Reply) -> str:
    done = [each for each in turn.messages if isinstance(each, Result) and each.status == "done"]
    parts = [final.text.strip()]
    if figures := unsupported_figures(final.text, evidence_in(turn)):
        parts.append(f"Check these figures, which no query or script returned: {'; '.join(figures)}")
    queries = {each.value["file"]: _query(each) for each in done if each.tool == run_sql.name}
    parts += [f"Query {number}: {text}" for number, text in enumerate(queries.values(), 1)]
    look_ups = dict.fromkeys(each.value["sql"] for each in done if each.tool == look_up_values.name)
    parts += [f"Values looked up:\n\n{indent(chr(10).join(look_ups), '    ')}"] if look_ups else []
    parts += [f"Python:\n\n{indent(x.args['code'].strip(), '    ')}" for x in done if _is_a_script_that_ran(x)]
    return "\n\n".join(parts)


def evidence_in(turn: Turn) -> list[str]:
    """List the texts that can support a figure: the messages, and the results of the calls that succeeded."""
    done = [each for each in turn.messages if isinstance(each, Result) and each.status == "done"]
    return [each.text for each in turn.messages if isinstance(each, Message)] + list(map(_evidence, done))


def _evidence(result: Result) -> str:
    """Return the text of a result that can support a figure. A query's run time and file name cannot."""
    if result.tool != run_sql.name:
        return result.text.replace("\\n", " ").replace("\\t", " ")
    cells = [cell for row in result.value["preview"] for cell in row]
    return " ".join(map(str, [result.args["sql"], result.value["rows"], *cells]))


def _query(result: Result) -> str:
    value = result.value
    rows = f"{value['rows']:,} row{'' if value['rows'] == 1 else 's'}"
    tables, file = ", ".join(value["tables"]) or "no table", value["file"].removesuffix(".json")
    lines = [result.args["purpose"], f"{rows} from {tables} in {value['milliseconds']:,} ms, saved as {file}.csv"]
    lines += [f"Warning: {each}" for each in value["warnings"]]
    return "\n".join([*lines, "", indent(result.args["sql"].strip(), "    ")])


def _is_a_script_that_ran(result: Result) -> bool:
    return result.tool == "run_python" and result.value["exit_code"] == 0


def unsupported_figures(answer: str, evidence: Iterable[str]) -> list[str]:
    """List the figures to which no number in the evidence rounds, even as a percentage or in thousands."""
    known = {Decimal(number) for text in evidence for number in _NUMBER.findall(text)}
    known |= {_value(match) for text in evidence for match in _FIGURE.finditer(text)}
    figures = _FIGURE.finditer(_NOT_FIGURES.sub(" ", answer))
    return list(dict.fromkeys(match[0] for match in figures if not _is_supported(match, known)))


def _value(figure: re.Match[str]) -> Decimal:
    return Decimal(figure[1].replace(",", "") + (figure[2] or ""))


def _is_supported(figure: re.Match[str], known: set[Decimal]) -> bool:
    value, unit = _value(figure), (figure[3] or "").strip().lower()
    margin = Decimal(5).scaleb(-len(figure[2] or "."))
    powers = {0, -2 if unit in ("%", "percent") else _POWERS.get(unit, 0)}
    return any(abs(number.scaleb(-power) - value) <= margin for power in powers for number in known)
