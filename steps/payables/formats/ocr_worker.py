"""The program that runs OCR: a picture or a PDF comes in on standard input, and its words go out as JSON.

It imports nothing of this project. Its models are files in RapidOCR's wheel.
"""

import io
import json
import math
import re
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pi_heif
import pypdfium2 as pdfium
import rapidocr
from PIL import Image, ImageOps, ImageSequence

_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "PNG", "TIFF", "WEBP")
_LONGEST_EDGE = 2000
_LEAST_SCORE = 0.5
_UPRIGHT_SCORE = 0.9
_MARGIN = 0.15
"""How far a line's box reaches past its letters, as a share of its height."""


class _RefusedError(Exception):
    pass


class _Line(NamedTuple):
    text: str
    corners: list[complex]
    """Clockwise from the top left."""
    score: float

    @property
    def run(self) -> complex:
        return self.corners[1] - self.corners[0]

    @property
    def height(self) -> float:
        return abs(self.corners[3] - self.corners[0])


def _pdf_pages(data: bytes, max_pages: int) -> Iterator[Image.Image]:
    document = pdfium.PdfDocument(data)
    if len(document) > max_pages:
        raise _RefusedError("pages")
    for page in document:
        yield page.render(scale=_LONGEST_EDGE / max(page.get_size())).to_pil().convert("RGB")


def _picture_pages(data: bytes, max_pages: int, max_pixels: int) -> Iterator[Image.Image]:
    pi_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None  # Checked below, once a JPEG has been set to decode at a fraction of its size.
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    image.draft(None, (_LONGEST_EDGE, _LONGEST_EDGE))
    paged = image.format == "TIFF"  # In other formats, further frames are previews or animation.
    if paged and getattr(image, "n_frames", 1) > max_pages:
        raise _RefusedError("pages")
    for frame in ImageSequence.Iterator(image) if paged else [image]:
        if frame.width * frame.height > max_pixels:
            raise _RefusedError("pixels")
        page = ImageOps.exif_transpose(frame)
        if page.mode.startswith("I;16"):  # Converting would clip it to white.
            page = page.convert("I").point(lambda value: value / 256)
        page = page.convert("RGBA")
        page.thumbnail((_LONGEST_EDGE, _LONGEST_EDGE))
        yield Image.alpha_composite(Image.new("RGBA", page.size, "white"), page).convert("RGB")


def _engine() -> Any:
    # The models are given by path, so that RapidOCR never downloads one.
    models = Path(rapidocr.__file__).parent / "models"
    return rapidocr.RapidOCR(
        params={
            "Det.model_path": str(next(models.glob("*_det_*.onnx"))),
            "Rec.model_path": str(next(models.glob("*_rec_*.onnx"))),
            "Det.limit_type": "max",
            "Det.limit_side_len": 1600,
            "Global.use_cls": False,  # It turns single lines, and the page is turned as a whole.
            "Global.text_score": 0.0,
            "Global.log_level": "critical",
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        }
    )


def _lines(engine: Any, image: Image.Image) -> list[_Line]:
    found = engine(image)
    if not getattr(found, "txts", None):
        return []
    corners = [[complex(*point) for point in box] for box in found.boxes.tolist()]
    return [each for each in map(_Line, found.txts, corners, found.scores) if each.text.strip()]


def _upright_lines(engine: Any, image: Image.Image) -> list[_Line]:
    """Read the page upright. Sideways, its lines are taller than long; upside down, they score badly."""
    lines = _lines(engine, image)
    if sum(each.height - abs(each.run) for each in lines) > 0:
        lines = _lines(engine, image := image.transpose(Image.Transpose.ROTATE_90))
    if _score(lines) < _UPRIGHT_SCORE:
        lines = max(lines, _lines(engine, image.transpose(Image.Transpose.ROTATE_180)), key=_score)
    return [each for each in lines if each.score >= _LEAST_SCORE]


def _score(lines: list[_Line]) -> float:
    return statistics.fmean([x.score for x in lines], [abs(x.run) for x in lines]) if lines else 0


def _words(lines: list[_Line]) -> Iterator[list[Any]]:
    """Yield [text, left, right, middle, height] on the straightened page. Letters share a line's width equally."""
    long = sorted(lines, key=lambda each: -abs(each.run))[: len(lines) // 3 + 1]
    slant = statistics.median(math.atan2(each.run.imag, each.run.real) for each in long) if lines else 0
    for line in lines:
        centre = sum(line.corners) / 4 * complex(math.cos(slant), -math.sin(slant))
        width = max(abs(line.run) - 2 * _MARGIN * line.height, 1)
        left, letter = centre.real - width / 2, width / len(line.text)
        for word in re.finditer(r"\S+", line.text):
            edges = [left + word.start() * letter, left + word.end() * letter]
            yield [word[0], *edges, centre.imag, line.height * (1 - _MARGIN)]


def _read(data: bytes, kind: str, max_pages: int, max_pixels: int) -> dict[str, Any]:
    try:
        images = list(_pdf_pages(data, max_pages) if kind == "pdf" else _picture_pages(data, max_pages, max_pixels))
    except _RefusedError as error:
        return {"refused": str(error)}
    except Exception:  # A damaged file can make a decoder raise nearly anything.
        return {"refused": "damaged"}
    engine = _engine()
    return {"pages": [list(_words(_upright_lines(engine, each))) for each in images]}


if __name__ == "__main__":
    print(json.dumps(_read(sys.stdin.buffer.read(), sys.argv[1], *map(int, sys.argv[2:]))))
