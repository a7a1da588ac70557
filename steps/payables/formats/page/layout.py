"""A document's words in rows and cells, as the eye groups them, whatever order the file draws them in."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

_MAX_CELLS = 40
_MAX_WORDS = 60
_MAX_LETTERS = 120
_FEWEST_WORDS = 8
_TYPOGRAPHY = str.maketrans({**dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"), "\u2019": "'", "\xb4": "'"})


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))


def fold(text: str) -> str:
    """Lower case without accents, letter for letter, so that a match in it can be cut out of the original."""
    return text.lower() if text.isascii() else "".join(map(_fold_letter, text))


@cache
def _fold_letter(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)[0].lower()[0]


class Word(NamedTuple):
    text: str
    left: float
    right: float
    middle: float
    height: float


@dataclass(eq=False)
class Cell:
    """Words on one line with no more than a space between them."""

    words: list[Word]
    row: "Row" = field(repr=False)

    def __post_init__(self) -> None:
        self.text = " ".join(word.text for word in self.words)
        self.folded = fold(self.text)
        self.left, self.right = self.words[0].left, self.words[-1].right
        self.height = max(word.height for word in self.words)
        self.above: Cell | None = None
        self.paragraph = [self]

    @property
    def beside(self) -> "Cell | None":
        later = self.row.cells[self.row.cells.index(self) + 1 :]
        return next((cell for cell in later if cell.text not in (":", "#")), None)

    @cached_property
    def below(self) -> "Cell | None":
        row = self.row.next
        while row and row.middle - self.row.middle < 2.8 * self.height:
            nearest = max(row.cells, key=self._overlap)
            if self._overlap(nearest) > 0:
                return nearest
            row = row.next
        return None

    @property
    def before(self) -> "Cell | None":
        earlier = self.row.cells[: self.row.cells.index(self)]
        return next((cell for cell in reversed(earlier) if cell.text not in (":", "#")), None)

    @property
    def sentences(self) -> list[str]:
        """The sentences of the cell's paragraph."""
        return re.split(r"(?<=[^\W\d]{4}[.!?]|\d{4}\.) (?=[A-Z])| [|•·] ", " ".join(x.text for x in self.paragraph))

    def column(self, most: int) -> Iterator["Cell"]:
        """The cells under this one, as far as the first gap."""
        cell = self.below
        while cell and (most := most - 1) >= 0:
            yield cell
            cell = cell.below

    def _overlap(self, other: "Cell") -> float:
        return min(self.right, other.right) - max(self.left, other.left)


@dataclass(eq=False)
class Row:
    index: int
    page: int
    middle: float
    cells: list[Cell] = field(default_factory=list)
    next: "Row | None" = field(default=None, repr=False)
    """The following row of the same page."""

    @cached_property
    def text(self) -> str:
        return "   ".join(cell.text for cell in self.cells)

    @cached_property
    def folded(self) -> str:
        return fold(self.text)

    def adjoins_next(self, lines: float = 1.9) -> bool:
        return bool(self.next and self.next.middle - self.middle < lines * self.cells[0].height)


@dataclass(frozen=True)
class Text:
    rows: list[Row]
    recognised: bool
    """Whether it is a scanner's reading of a picture."""
    marks: Sequence[tuple[int, str]] = ()
    """What the pages show besides their text, such as a stamp or a picture: the page, and what it is."""

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells]

    @cached_property
    def whole(self) -> str:
        """A line for each row, with three spaces between cells."""
        return "\n".join(row.text for row in self.rows)

    @cached_property
    def folded(self) -> str:
        return fold(self.whole)

    @property
    def blank(self) -> bool:
        """A scanner may stamp a few words on its picture."""
        return sum(len(cell.words) for cell in self.cells) < _FEWEST_WORDS

    def labelled(self, label: re.Pattern[str]) -> Iterator[tuple[Cell, list[str]]]:
        """Each cell with that label, and where its value may be: the rest of the cell, or else beside and below."""
        for cell in self.cells:
            for match in label.finditer(cell.folded):
                if rest := cell.text[match.end() :].lstrip(" .:#"):
                    yield cell, [rest]
                else:
                    yield cell, [each.text.lstrip(" :#") for each in (cell.beside, cell.below) if each]


def label(words: str) -> re.Pattern[str]:
    """A label starts its cell or follows a separator, so "due date" is not "date"."""
    return re.compile(rf"(?:^|(?<=[,;|•·] )|(?<= [-/] )|(?<=\d ))(?:{words})(?:(?<![a-z])|(?![a-z]))")


def lay_out(pages: Sequence[dict[str, Any]]) -> Text:
    rows: list[Row] = []
    for number, page in enumerate(pages):
        words = [Word(plain(text)[:_MAX_LETTERS], *place) for text, *place in page["words"]]
        lines = list(_lines(words))
        if margin := page["margin"].split():
            foot = lines[-1][0].middle + 1000 if lines else 0
            lines.append([Word(plain(text)[:_MAX_LETTERS], at, at + 0.5, foot, 1) for at, text in enumerate(margin)])
        for line in lines:
            cells = list(_cells(line))
            for start in range(0, len(cells), _MAX_CELLS):
                row = Row(len(rows), number, line[0].middle)
                row.cells = [Cell(each, row) for each in cells[start : start + _MAX_CELLS]]
                if rows and rows[-1].page == number:
                    rows[-1].next = row
                rows.append(row)
    for cell in (cell for row in rows for cell in row.cells):
        _link(cell)
    marks = [(number, mark) for number, page in enumerate(pages) for mark in page.get("marks", ())]
    return Text(rows, any(page["recognised"] for page in pages), marks)


def _link(cell: Cell) -> None:
    """A long line wraps on to the one below, and so does a value beside its label."""
    if not (below := cell.below):
        return
    below.above = cell
    label = cell.before
    valued = (
        label and not (below.before or cell.beside) and below.text.isupper() == cell.text.isupper() and cell.words[1:]
    )
    wraps = (len(cell.words) >= 6 or (valued and label and len(label.words) < 4)) and cell.text[-1] not in ".!?:"
    wraps = wraps and not (re.search(r"[\d)]$", cell.text) and not below.text[0].islower())
    close = abs(below.left - cell.left) < 12 and below.row.middle - cell.row.middle < 1.9 * cell.height
    if wraps and close and abs(below.height - cell.height) < 1 and len(cell.paragraph) < 8:
        cell.paragraph.append(below)
        below.paragraph = cell.paragraph


def _lines(words: list[Word]) -> Iterator[list[Word]]:
    line: list[Word] = []
    for word in sorted(words, key=lambda word: word.middle):
        if line and word.middle - line[0].middle > 0.45 * min(word.height, line[0].height):
            yield line
            line = []
        line.append(word)
    if line:
        yield line


def _cells(line: list[Word]) -> Iterator[list[Word]]:
    cell: list[Word] = []
    for word in sorted(line, key=lambda word: word.left):
        if cell:
            last = cell[-1]
            if word.text == last.text and word.left - last.left < (last.right - last.left) / 3:
                continue  # Drawn twice, to look bold.
            if abs(word.left - last.right) < 0.14 * word.height and word.text[0].islower() and last.text[-1].isalpha():
                cell[-1] = last._replace(text=(last.text + word.text)[:_MAX_LETTERS], right=word.right)
                continue  # Kerning, which PDFium took for a space.
            # In a fixed-width font a space is as wide as a letter.
            space = max(0.7 * min(word.height, last.height), 1.2 * (last.right - last.left) / len(last.text))
            if word.left - last.right > space or len(cell) == _MAX_WORDS:
                yield cell
                cell = []
        cell.append(word)
    yield cell
