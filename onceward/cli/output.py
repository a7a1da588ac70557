"""Writes text, tables and JSON to the terminal."""

import io
import json
import logging
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.measure import measure_renderables
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from onceward.base.serialization import clip
from onceward.base.units import visible

_GAP = 2
_MIN_WIDTH = 20
_MAX_LABEL_WIDTH = 28
_PIPE_WIDTH = 120


class Screen:
    """A command's output: lines for a person or, with `as_json`, one JSON value.

    Create it before the app is opened, which redirects `sys.stdout`.
    """

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._out = sys.stdout
        self.is_terminal = self._out.isatty()
        self._console = Console(file=self._out, markup=False, emoji=False, highlight=False, soft_wrap=True)

    @property
    def width(self) -> int:
        return self._console.width if self.is_terminal or os.environ.get("COLUMNS") else _PIPE_WIDTH

    @property
    def interactive(self) -> bool:
        """Whether somebody is at the terminal to see a question and answer it."""
        return not self.as_json and self.is_terminal and sys.stdin is not None and sys.stdin.isatty()

    def json(self, value: Any) -> None:
        if self.as_json:
            print(json.dumps(value), file=self._out, flush=True)

    def lines(self, lines: Iterable[Text]) -> None:
        if not self.as_json and (shown := list(lines)):
            self._console.print(Text("\n").join(shown))

    def say(self, text: str = "", style: str = "") -> None:
        self.lines(Text(line, style) for line in wrap(visible(text), self.width))

    def heading(self, text: str, style: str = "bold") -> None:
        self.say()
        self.say(text, style)

    def commands(self, *commands: str) -> None:
        """Print commands without wrapping, so that each can be pasted."""
        self.lines(Text(f"  {one_line(command)}", "green") for command in commands)

    def value(self, value: Any) -> None:
        if self.as_json:
            return
        if isinstance(value, str):
            print(visible(value).removesuffix("\n"), file=self._out, flush=True)
        else:
            self.lines(lay_out(value, self.width))

    def ask(self, question: str) -> str:
        """Ask a question, and return the answer. Raises EOFError at the end of input."""
        self._console.print(styled(f"{question} ", "bold"), end="")
        if not (line := sys.stdin.buffer.readline()):
            self.say()
            raise EOFError
        return line.decode(sys.stdin.encoding, "replace").strip()


def warn(text: str, style: str = "yellow") -> None:
    """Print to standard error, with or without --json."""
    Console(file=sys.stderr, soft_wrap=True).print(styled(text, style))


class _BrokenPipeTolerantFile(io.FileIO):
    """Drops what a closed pipe refuses, so that `| head` fails neither the command nor a tool that prints."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def reserve_stdout() -> TextIO:
    """Return the real standard output. Whatever else writes there, a subprocess included, reaches standard error."""
    encoding = sys.stdout.encoding
    out = _open(os.dup(1), encoding)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = _open(2, encoding)
    if logging.lastResort:
        logging.lastResort.setFormatter(_SafeFormatter())
    return out


def _open(descriptor: int, encoding: str) -> TextIO:
    raw = _BrokenPipeTolerantFile(descriptor, "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def styled(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def local_time(moment: datetime | str) -> str:
    when = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{when.astimezone():%Y-%m-%d %H:%M:%S}"


def lay_out(value: Any, width: int) -> list[Text]:
    """All of `value`: an object as labelled rows, a list of flat objects as a table if it fits, the rest indented.

    No word is split, so that ids and file names can be copied.
    """
    if _is_scalar(value):
        return [Text(line) for line in wrap(_scalar_text(value) or '""', width)]
    if isinstance(value, Mapping):
        return list(_rows(value, width))
    flat = all(isinstance(item, Mapping) and item and all(map(_is_scalar, item.values())) for item in value)
    if flat and (table := _table(value, width)):
        return table
    return [line for item in value for line in hanging_indent(Text("- ", "dim"), lay_out(item, width - 2))]


def summary_line(head: str, value: Any, width: int) -> Text:
    """`head`, and as much of `value` as fits beside it. It is for telling items of a list apart."""
    words = " ".join("; ".join(_leaves(value))[: 4 * width].split())
    return Text.assemble(one_line(head), (clip(words, max(width - len(head), _MIN_WIDTH)), "dim"))


def wrap(text: str, width: int) -> list[str]:
    width = max(width, _MIN_WIDTH)
    lines: list[str] = []
    for line in text.expandtabs(4).split("\n"):
        fits = len(line) <= width
        lines += [line] if fits else textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
    return lines or [""]


def hanging_indent(head: Text, lines: Sequence[Text]) -> list[Text]:
    """`head` before the first line, and the others indented to match."""
    indent = " " * head.cell_len
    return [Text.assemble(indent if index else head, line) for index, line in enumerate(lines)]


def indented(lines: Sequence[Text]) -> list[Text]:
    return hanging_indent(Text(" " * _GAP), lines)


def _is_scalar(value: Any) -> bool:
    return not (isinstance(value, Mapping | list) and value)


def _scalar_text(value: Any) -> str:
    return visible(value) if isinstance(value, str) else json.dumps(value)


def _leaves(value: Any, label: str = "") -> Iterator[str]:
    if _is_scalar(value):
        yield label + _scalar_text(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{one_line(key)}: ")
    else:
        for item in value:
            yield from _leaves(item, label)


def _rows(value: Mapping[str, Any], width: int) -> Iterator[Text]:
    lengths = [cell_len(one_line(key)) for key, item in value.items() if _is_scalar(item)]
    column = max((length for length in lengths if length <= _MAX_LABEL_WIDTH), default=0)
    for key, item in value.items():
        label = one_line(key)
        if _is_scalar(item) and cell_len(label) <= column:
            yield from hanging_indent(
                Text(set_cell_size(label, column + _GAP), "cyan"), lay_out(item, width - column - _GAP)
            )
        else:
            yield Text(label, "cyan")
            yield from indented(lay_out(item, width - _GAP))


def _table(items: Sequence[Mapping[str, Any]], width: int) -> list[Text] | None:
    """Lay out a table, or None unless it fits without splitting a word. Cells are `Text`, so rich reads no markup."""
    keys = list(dict.fromkeys(key for item in items for key in item))
    rows = [[Text(_scalar_text(item.get(key, "")).expandtabs(4)) for key in keys] for item in items]
    table = Table(box=None, padding=(0, _GAP, 0, 0), header_style="cyan")
    console = Console(width=width + _GAP, height=1)  # The last column's padding is stripped below.
    needed = 0
    for key, cells in zip(keys, zip(*rows, strict=True), strict=True):
        header = Text(one_line(key))
        longest_word, longest_line = measure_renderables(console, console.options.update_width(2**31), [header, *cells])
        least = max(longest_word, min(longest_line, _MIN_WIDTH))
        table.add_column(header, min_width=least, no_wrap=least == longest_line, overflow="fold")
        needed += least + _GAP
    if needed > console.width:
        return None
    for row in rows:
        table.add_row(*row)
    rendered = Segment.split_lines(console.render(table))
    lines = [Text.assemble(*((each.text, each.style or "") for each in line)) for line in rendered]
    for line in lines:
        line.rstrip()
    return lines if all(line.cell_len <= width for line in lines) else None
