"""Turns one picture or PDF into what a provider takes.

This runs as a program of its own, so that a file which hangs or crashes a decoder, or eats memory, harms no worker.
It reads the file from stdin and a JSON `Job` from its argument, and prints a JSON `Decoded`.
"""

import base64
import io
import json
import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

if TYPE_CHECKING:
    from PIL.Image import Image

PDF = "application/pdf"
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")
LONGEST_EDGE = 1568
LARGEST_PICTURE = 3_700_000
"""In bytes. Anthropic's 5 MB are counted after base64."""
MAX_PIXELS = 80_000_000
MEMORY = 2 * 2**30
PATCH = 28
"""A token stands for a square of about this many pixels a side."""
PAGE_TOKENS = 1600
"""For the picture that a provider makes of each page, beside its text."""
CHARACTERS_PER_TOKEN = 3
_FEWEST_TOKENS = 256
_FEWEST_CHARACTERS = 40  # A page with less is taken for a scan, which may bear a stamp or a page number as text.


class Job(TypedDict):
    media_type: str
    page: int
    whole: bool
    """A PDF is wanted as a PDF, and not only page by page."""
    tokens: int
    pictures: int
    size: int
    for_a_person: NotRequired[bool]
    """Render `page` as a picture, whatever text it has."""


class Decoded(TypedDict, total=False):
    refusal: str
    remark: str
    text: str
    media_type: str
    data: str
    """In base64. Left out if the file is to be sent as it is."""
    tokens: int
    pages: list["Decoded"]
    count: int
    """The number of pages, given only with `for_a_person`."""


def picture(data: bytes, job: Job) -> Decoded:
    from PIL import Image, ImageOps

    Image.MAX_IMAGE_PIXELS = None  # Checked below, once a JPEG has been set to decode at a fraction of its size.
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    count = getattr(image, "n_frames", 1) if job.get("for_a_person") and image.format == "TIFF" else 1
    if job.get("for_a_person") and job["page"] > count:
        return {"refusal": f"its last page is {count:,}"}
    if count > 1:  # As scanners save several pages.
        image.seek(job["page"] - 1)
    kind, size = image.format, image.size
    image.draft(None, (LONGEST_EDGE, LONGEST_EDGE))
    if image.width * image.height > MAX_PIXELS:
        return {"refusal": f"it has {size[0]:,} by {size[1]:,} pixels, which is too many"}
    moves = kind != "MPO" and getattr(image, "is_animated", False)  # A camera's second picture is only a preview.
    image.load()
    opaque = image.mode in ("L", "RGB") or (image.mode == "RGBA" and image.getchannel("A").getextrema()[0] == 255)
    # A picture with EXIF is re-encoded: providers ignore its rotation, and must not get its location.
    bare = not (moves or image.getexif() or {"transparency", "xmp"} & image.info.keys())
    fits = _fitted(size, job["tokens"]) == size and len(data) <= min(job["size"], LARGEST_PICTURE)
    if kind in ("JPEG", "PNG") and opaque and bare and fits and not job.get("for_a_person"):
        return {"media_type": f"image/{kind.lower()}", "tokens": _tokens(size)}
    with suppress(Exception):  # With broken EXIF, the picture is not rotated.
        ImageOps.exif_transpose(image, in_place=True)
    decoded = _encoded(_on_white(image), job["tokens"], job["size"], lossless=kind not in ("JPEG", "MPO"))
    if job.get("for_a_person"):
        decoded["count"] = count
    elif moves:
        decoded["remark"] = "only its first frame"
    return decoded


def _on_white(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith("I;16"):  # Converting would clip it to white.
        image = image.convert("I").point(lambda value: value / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def _fitted(size: tuple[int, int], tokens: int) -> tuple[int, int]:
    scale = min(1, LONGEST_EDGE / max(size), PATCH * math.sqrt(max(tokens, _FEWEST_TOKENS) / (size[0] * size[1])))
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _tokens(size: tuple[int, int]) -> int:
    return math.ceil(size[0] * size[1] / PATCH**2)


def _encoded(image: "Image", tokens: int, room: int, *, lossless: bool) -> Decoded:
    """Encode as PNG or JPEG, the only formats that every server decodes."""
    from PIL.Image import Resampling

    size = _fitted(image.size, tokens)
    while True:
        scaled = image.resize(size, Resampling.LANCZOS, reducing_gap=3)
        scaled.info = {}
        for kind in ("png", "jpeg") if lossless else ("jpeg",):
            scaled.save(buffer := io.BytesIO(), kind, quality=85)
            # A photo is many times larger as a PNG, and is sent again on every turn.
            if buffer.tell() <= min(room, LARGEST_PICTURE // (4 if kind == "png" else 1)):
                return {"media_type": f"image/{kind}", "data": _base64(buffer), "tokens": _tokens(size)}
        if max(size) < 200:
            return {"refusal": "there is no room for it"}
        size = max(size[0] * 3 // 4, 1), max(size[1] * 3 // 4, 1)


def document(data: bytes, job: Job) -> Decoded:
    import pypdfium2 as pdfium

    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
            return {"refusal": "it needs a password"}
        raise
    pdf.init_forms()
    if (first := job["page"] - 1) >= len(pdf):
        return {"refusal": f"its last page is {len(pdf):,}"}
    if job.get("for_a_person"):
        return _encoded(_drawn(pdf[first]), job["tokens"], job["size"], lossless=True) | {"count": len(pdf)}
    decoded = (_whole(pdf, len(data), first, job) if job["whole"] else None) or _page_by_page(pdf, first, job)
    if (count := len(decoded["pages"])) < len(pdf):
        decoded["remark"] = f"only pages {first + 1:,} to {first + count:,} of {len(pdf):,}"
    return decoded


def _whole(pdf: Any, size: int, first: int, job: Job) -> Decoded | None:
    """Return as many pages as fit, as a PDF. None if not even one does."""
    import pypdfium2 as pdfium

    pages: list[Decoded] = []
    for index in range(first, min(len(pdf), first + job["pictures"])):
        text = _text(pdf, index)
        page: Decoded = {"text": text, "tokens": PAGE_TOKENS + len(text) // CHARACTERS_PER_TOKEN}
        if sum(each["tokens"] for each in (*pages, page)) > job["tokens"]:
            break
        pages.append(page)
    # Providers refuse an encrypted file even if it opens without a password. A copy of its pages is not encrypted.
    if len(pages) == len(pdf) and size <= job["size"] and pdfium.raw.FPDF_GetSecurityHandlerRevision(pdf) == -1:
        return {"media_type": PDF, "pages": pages}
    while pages:
        (part := pdfium.PdfDocument.new()).import_pages(pdf, list(range(first, first + len(pages))))
        part.save(buffer := io.BytesIO())
        if buffer.tell() <= job["size"]:
            return {"media_type": PDF, "data": _base64(buffer), "pages": pages}
        pages = pages[: len(pages) // 2]
    return None


def _page_by_page(pdf: Any, first: int, job: Job) -> Decoded:
    """Return each page's text, with its picture if it is a scan or a form. The first page is cut to fit."""
    pages: list[Decoded] = []
    tokens, room = max(job["tokens"], _FEWEST_TOKENS), job["size"]
    for index in range(first, min(len(pdf), first + job["pictures"])):
        page: Decoded
        is_form, text = _has_fields(pdf[index]), _text(pdf, index)
        text_tokens = len(text) // CHARACTERS_PER_TOKEN
        # Text alone does not say which box is ticked, or which value belongs to which label.
        if len(text) < _FEWEST_CHARACTERS or (is_form and text_tokens <= tokens // 2):
            if pages and (tokens < PAGE_TOKENS or room < LARGEST_PICTURE // 8):
                break
            page = _encoded(_drawn(pdf[index]), tokens - text_tokens, room, lossless=False)
            page["tokens"] = page.get("tokens", 0) + text_tokens
        elif len(text) > (length := tokens * CHARACTERS_PER_TOKEN):
            if pages:
                break
            page = {"tokens": tokens}
            text = f"{text[:length]}\n[{len(text) - length:,} more characters were left out]"
        else:
            page = {"tokens": text_tokens}
        pages.append(page | {"text": text})
        tokens, room = tokens - page.get("tokens", 0), room - len(page.get("data", "")) * 3 // 4
    return {"pages": pages}


def _drawn(page: Any) -> "Image":
    image: Image = page.render(scale=LONGEST_EDGE / max(page.get_size())).to_pil()
    return image.convert("RGB")


def _has_fields(page: Any) -> bool:
    from pypdfium2 import raw

    annotations = (raw.FPDFPage_GetAnnot(page, index) for index in range(raw.FPDFPage_GetAnnotCount(page)))
    return any(raw.FPDFAnnot_GetSubtype(each) == raw.FPDF_ANNOT_WIDGET for each in annotations)


def _text(pdf: Any, index: int) -> str:
    """Extract a page's text, after flattening its form fields and annotations into it."""
    from pypdfium2 import raw

    page = pdf[index]
    page.set_mediabox(*page.get_bbox())  # Flattening would take a size that the page inherits for US Letter.
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    page.close()
    return str(pdf[index].get_textpage().get_text_bounded()).replace("\r\n", "\n").strip()


def _base64(buffer: io.BytesIO) -> str:
    return base64.b64encode(buffer.getvalue()).decode()


def main() -> None:
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The worker's own limit is lower.
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    job: Job = json.loads(sys.argv[1])
    decode = document if job["media_type"] == PDF else picture
    print(json.dumps(decode(sys.stdin.buffer.read(), job)))


if __name__ == "__main__":
    main()
