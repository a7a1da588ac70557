"""What the agent does without a model: it shows the tables that match."""

from textwrap import indent
from typing import Any

from onceward import ToolError
from onceward.models import Message, Reply, Result, Turn, call, reply
from steps.analytics import search_tables

_SHOWN = 5
_WITH_A_MODEL = (
    "No model is set, so no SQL was run. With ONCEWARD_MODEL set, a model would write and run the SQL, "
    "draw a chart if you ask for one, and give each figure with its query."
)


def show_tables(turn: Turn) -> Reply:
    if not isinstance(searched := turn.messages[-1], Result) or searched.tool != search_tables.name:
        return reply("Searching the warehouse.", call(search_tables, query=_question(turn), limit=_SHOWN))
    if searched.error:
        raise ToolError(searched.error)
    found = searched.value
    parts = [_heading(found), *map(_table, found["tables"]), *map(_definition, found["definitions"][:1])]
    text = "\n\n".join([*parts, *found["notes"], _WITH_A_MODEL])
    return reply(text, output=text)  # Setting `output` exempts it from the check that a query has run.


def _question(turn: Turn) -> str:
    """Return the latest question. A message to a finished run is a new question."""
    latest = turn.messages[-1]
    if not (question := latest.text if turn.number and isinstance(latest, Message) else str(turn.input or "")).strip():
        raise ToolError('There is no question. Ask one: onceward run analytics "What was revenue by month?"')
    return question


def _heading(found: dict[str, Any]) -> str:
    if not found["tables"]:
        return f"None of the {found['searched']} tables matches. Try the words that the tables and columns would use."
    how = "only weakly" if all(each["weak"] for each in found["tables"]) else "best"
    return f"Of {found['searched']} tables, these match {how}:"


def _table(table: dict[str, Any]) -> str:
    name = table["name"] if table["layer"] == "table" else f"{table['name']} ({table['layer']})"
    return "\n  ".join(filter(None, [name, table["description"], f"Columns: {table['columns']}"]))


def _definition(definition: dict[str, Any]) -> str:
    sql = indent(definition["sql"], "    ")
    return f"An agreed query may help, {definition['name']}: {definition['meaning']}\n\n{sql}"
