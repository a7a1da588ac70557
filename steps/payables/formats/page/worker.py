"""The program that runs PDFium: sized PDFs come in on standard input, and a line of JSON goes out for each.

It imports nothing of this project, so that it starts quickly and stays small.
"""

import ctypes
import json
import math
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""

# In points.
_MARGIN = 45
_ICON = 24
_MM = 25.4 / 72
_LETTERHEAD = 0.22
_MOST_ICONS = 12
_INERT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_FILEATTACHMENT)


class _RefusedError(Exception):
    pass


def _read(data: bytes, max_pages: int, max_characters: int) -> list[dict[str, Any]]:
    pages = []
    with closing(pdfium.PdfDocument(data)) as document:
        if len(document) > max_pages:
            raise _RefusedError("pages")
        for page in document:
            with closing(page), closing(page.get_textpage()) as text:
                max_characters -= text.count_chars()
                if max_characters < 0:
                    raise _RefusedError("characters")
                pages.append(_page(page, text))
    return pages


def _page(page: Any, text: Any) -> dict[str, Any]:
    """Words as [text, left, right, middle, height], turned upright, with `middle` growing down the page."""
    found, paper = [], page.get_bbox()
    for first, word, box in _words(text):
        if _overlap(box, paper):
            mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(text, first))
            found.append((word, box, _angle(text, first), mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE))
    # A scanner lays what it recognised over the picture, invisibly. On any other page such text is not printed.
    recognised = sum(hidden for *_, hidden in found) * 2 > len(found)
    found = [each for each in found if recognised or not each[3]]
    turns = max(counts := Counter(round(each[2] / 90) % 4 for each in found), key=counts.__getitem__, default=0)
    paper = _turned(paper, turns)
    upright, margin, slanted = list[Any](), list[Any](), list[Any]()
    for word, unturned, angle, _ in found:
        box = _turned(unturned, turns)
        if abs((angle - 90 * turns + 180) % 360 - 180) < 3:
            upright.append((word, box))
        else:
            (margin if box[2] < paper[0] + _MARGIN or box[0] > paper[2] - _MARGIN else slanted).append(word)
    marks = [f'a stamp, "{" ".join(slanted)[:160]}"'] if slanted else []
    if sum(each == "\ufffd" for word, _ in upright for each in word) > _MOST_ICONS:
        marks.append("text in a font that does not say which letters it shows")
    pictures = [_turned(box, turns) for box in _pictures(page) if _overlap(box, page.get_bbox())]
    marks += [*_annotations(page), *_unless_a_logo(pictures, [box for _, box in upright], paper)]
    words = [
        [letters, left, right, -(top + bottom) / 2, top - bottom]
        for word, (left, bottom, right, top) in upright
        if (letters := word.replace("\ufffd", ""))
    ]
    return {"words": words, "margin": " ".join(margin), "recognised": recognised, "marks": marks[:20]}


def _annotations(page: Any) -> Iterator[str]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note, box = raw.FPDFPage_GetAnnot(page, index), raw.FS_RECTF()
        kind, said = raw.FPDFAnnot_GetSubtype(note), _string(note, b"V") or _string(note, b"Contents")
        raw.FPDFAnnot_GetRect(note, box)
        shown = (abs(box.right - box.left) > (0 if said else 8)) and not raw.FPDFAnnot_GetFlags(
            note
        ) & raw.FPDF_ANNOT_FLAG_HIDDEN
        # A field may inherit its value, so one that is drawn with text or a picture counts as filled in.
        drawn = (raw.FPDFAnnot_GetObject(note, at) for at in range(raw.FPDFAnnot_GetObjectCount(note)))
        filled = said not in ("", "Off") or any(raw.FPDFPageObj_GetType(x) != raw.FPDF_PAGEOBJ_PATH for x in drawn)
        if shown and kind not in _INERT and (filled or kind != raw.FPDF_ANNOT_WIDGET):
            said = " ".join((said or _string(note, b"Name")).split())[:160]
            yield ("a form field" if kind == raw.FPDF_ANNOT_WIDGET else "an annotation") + (said and f', "{said}"')
        raw.FPDFPage_CloseAnnot(note)


def _string(note: Any, key: bytes) -> str:
    size = raw.FPDFAnnot_GetStringValue(note, key, None, 0)
    buffer = ctypes.create_string_buffer(size)
    raw.FPDFAnnot_GetStringValue(note, key, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0")


def _pictures(page: Any) -> Iterator[Box]:
    """Images, and shapes with more corners than a rounded box has, as letters drawn in outline do."""
    for each in page.get_objects():
        drawn = each.type == raw.FPDF_PAGEOBJ_PATH and raw.FPDFPath_CountSegments(each) > 8 and _curves(each) > 12
        if drawn or each.type == raw.FPDF_PAGEOBJ_IMAGE:
            box, form = each.get_bounds(), each.container
            while form:
                box, form = form.get_matrix().on_rect(*box), form.container
            if min(box[2] - box[0], box[3] - box[1]) > 5:
                yield box


def _curves(path: Any) -> int:
    segments = (raw.FPDFPath_GetPathSegment(path, at) for at in range(raw.FPDFPath_CountSegments(path)))
    return sum(raw.FPDFPathSegment_GetType(each) == raw.FPDF_SEGMENT_BEZIERTO for each in segments)


def _unless_a_logo(pictures: list[Box], words: list[Box], paper: Box) -> Iterator[str]:
    """A page may have one picture at its very top, clear of the text, and icons anywhere."""
    groups: list[Box] = []
    for box in sorted(pictures[:2000]):
        near = [each for each in groups if _overlap(each, box, 16)]
        lefts, bottoms, rights, tops = zip(box, *near, strict=True)
        groups = [*(each for each in groups if each not in near), (min(lefts), min(bottoms), max(rights), max(tops))]
    logo = False
    for box in sorted(groups, key=lambda box: -box[3]):
        width, height, down = box[2] - box[0], box[3] - box[1], (paper[3] - box[1]) / (paper[3] - paper[1])
        if max(width, height) < _ICON:
            continue
        clear = words and not any(_overlap(box, word, -3) or word[1] > box[3] + _ICON for word in words)
        if clear and not logo and down < _LETTERHEAD:
            logo = True
        else:
            size, top = f"{width * _MM:.0f} by {height * _MM:.0f} mm", (paper[3] - box[3]) * _MM
            yield f"a picture of {size}, {top:.0f} mm from the top"


def _overlap(one: Box, other: Box, slack: float = 0) -> bool:
    return max(one[0] - other[2], other[0] - one[2], one[1] - other[3], other[1] - one[3]) <= slack


def _angle(text: Any, index: int) -> float:
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(text, index, matrix)
    return math.degrees(math.atan2(matrix.b, matrix.a))


def _turned(box: Box, turns: int) -> Box:
    for _ in range(turns):
        box = (box[1], -box[2], box[3], -box[0])
    return box


def _words(text: Any) -> Iterator[tuple[int, str, Box]]:
    handle, rectangle = text.raw, raw.FS_RECTF()
    pointer = ctypes.byref(rectangle)
    first, word, box = 0, "", (0.0, 0.0, 0.0, 0.0)
    for index in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        letter = "-" if code in (2, 0xAD, 0xFFFE) else chr(min(code, sys.maxunicode))  # Hyphens that end a line.
        if letter.isspace():
            if word:
                yield first, word, box
            word = ""
        elif raw.FPDFText_GetLooseCharBox(handle, index, pointer):
            here = (rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
            gap = max(here[0] - box[2], box[0] - here[2], here[1] - box[3], box[1] - here[3])
            if word and gap > max(here[3] - here[1], here[2] - here[0]) / 4:
                yield first, word, box
                word = ""
            if word:
                box = (min(box[0], here[0]), min(box[1], here[1]), max(box[2], here[2]), max(box[3], here[3]))
            else:
                first, box = index, here
            word += letter if letter.isprintable() else "\ufffd"
    if word:
        yield first, word, box


def _limit_memory(most: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _serve(max_memory: int, too_slow: int) -> None:
    _limit_memory(max_memory)
    print(flush=True)
    while header := sys.stdin.buffer.readline():
        size, max_pages, max_characters, seconds = json.loads(header)
        data = sys.stdin.buffer.read(size)
        watchdog = threading.Timer(seconds, os._exit, [too_slow])
        watchdog.daemon = True
        watchdog.start()
        answer: dict[str, Any]
        try:
            answer = {"pages": _read(data, max_pages, max_characters)}
        except _RefusedError as error:
            answer = {"refused": str(error)}
        except pdfium.PdfiumError as error:
            locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
            answer = {"refused": "encrypted" if locked else "damaged"}
        watchdog.cancel()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
