"""Finds the code and the names of files in what a model wrote. All else stays text, Markdown included."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_LINE_END = re.compile(r"\r\n?|\n")
_MAY_HAVE_BLOCKS = re.compile(r"```|~~~|^(?: {4}|\t)", re.MULTILINE)
_CODE_OR_PATH = re.compile(r"`([^`\n]{1,200})`|[\w-]+(?:[./]+[\w-]+)*")


@dataclass(frozen=True)
class Piece:
    kind: Literal["words", "code", "block", "file"]
    text: str
    caption: str = ""
    """What stood after a block's opening fence."""


def pieces(text: str, paths: Container[str]) -> list[Piece]:
    """Split text into words, code and file names. `paths` are those of the run's files."""
    if text in paths:
        return [Piece("file", text)]
    found: list[Piece] = []
    lines, done = _LINE_END.split(text), 0
    for token in _parser().parse(text) if _MAY_HAVE_BLOCKS.search(text) else ():
        if token.type in ("fence", "code_block") and token.map:
            found += _inline("\n".join(lines[done : token.map[0]]).strip("\n"), paths)
            found.append(Piece("block", token.content.rstrip("\n"), token.info.strip()))
            done = token.map[1]
    return [*found, *_inline("\n".join(lines[done:]).strip("\n") if done else text, paths)]


def _inline(text: str, paths: Container[str]) -> Iterator[Piece]:
    done = 0
    for match in _CODE_OR_PATH.finditer(text):
        name = match[1] or match[0]
        # A file named "report" must not turn that word into a link.
        is_file = name in paths and (match[1] or "." in name or "/" in name)
        if is_file or match[1]:
            yield Piece("words", text[done : match.start()])
            yield Piece("file" if is_file else "code", name)
            done = match.end()
    yield Piece("words", text[done:])


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # It must know lists, or their indented lines would be taken for code.
    return MarkdownIt("zero").enable(["code", "fence", "list"]).disable("inline")
