"""Score OCR on scans that are rendered from the PDFs of a folder. See docs/examples/payables.md.

The folder holds inbox/ and expected.json, as for score_invoices.py. Each PDF is printed at 200 dpi, set askew by up to
1.5 degrees, blurred, given noise and saved as a JPEG. A value is right if it equals its label.
"""

import argparse
import io
import json
import random
import resource
from collections import Counter
from pathlib import Path

import pypdfium2 as pdfium
from PIL import Image, ImageFilter

from scripts.score_invoices import read, same, without_xml
from steps.payables.formats import read_data
from steps.payables.formats.scans import read_scan

FIELDS = ("number", "issue_date", "seller", "currency", "order_reference", "total", "payable")
DPI = 200


def scan(data: bytes, chance: random.Random) -> bytes:
    pages = []
    for page in pdfium.PdfDocument(data):
        image = page.render(scale=DPI / 72).to_pil().convert("L")
        image = image.rotate(chance.uniform(-1.5, 1.5), Image.Resampling.BICUBIC, fillcolor=255)
        noise = Image.frombytes("L", image.size, chance.randbytes(image.width * image.height))
        pages.append(Image.blend(image.filter(ImageFilter.GaussianBlur(0.6)), noise, 0.08))
    pages[0].save(file := io.BytesIO(), "PDF", save_all=True, append_images=pages[1:], resolution=DPI, quality=60)
    return file.getvalue()


def verdicts(found: dict, labels: dict) -> dict[str, str]:
    return {
        field: "open" if found.get(field) is None else "right" if same(field, found[field], wanted, False) else "wrong"
        for field, wanted in labels.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    by_ocr, by_text, pages = Counter(), Counter(), 0
    for name, expected in json.loads((folder / "expected.json").read_text("utf-8-sig")).items():
        if not name.lower().endswith(".pdf"):
            continue
        data = (folder / "inbox" / name).read_bytes()
        labels = {field: expected[field] for field in FIELDS if expected.get(field) is not None}
        scanned = scan(data, random.Random(name))
        found = read_scan(read_data(scanned, name), scanned)[0].model_dump(mode="json")
        by_ocr.update((results := verdicts(found, labels)).values())
        by_text.update(verdicts(read(without_xml(data), name), labels).values())
        pages += len(pdfium.PdfDocument(data))
        for field in (field for field, verdict in results.items() if verdict != "right"):
            print(f"  {name}: {field} is {found.get(field)!r}, not {labels[field]!r}")
    for what, counts in (("By OCR", by_ocr), ("From the PDFs' own text", by_text)):
        print(f"{what}: {counts['right']} of {counts.total()} right, {counts['open']} open, {counts['wrong']} wrong")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{(usage.ru_utime + usage.ru_stime) / pages:.1f} s of CPU for each of {pages} pages")


if __name__ == "__main__":
    main()
