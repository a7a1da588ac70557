"""Scans and photos come to a person filled in, and never post by themselves."""

import io
import json
import os

import pypdfium2 as pdfium
import pytest
from PIL import Image

from functions.payables import members, payables
from onceward import Onceward
from steps.payables.formats import read_data, scans
from steps.payables.invoice import Proposal
from tests.payables.office import approve, held, outcomes
from tests.payables.post import picture
from tests.payables.printing import printed
from tests.support.providers import Say, StandIn

TOP = """
Acme Anvils Ltd | | | INVOICE
1 Forge Lane, Sheffield
www.acme-anvils.example

Bill to: | | | Invoice number: | A-1
Example Observatory Ltd | | | Invoice date: | 2 March 2026
| | | Your order: | PO-1
"""
SUMS = """
| | | Subtotal | 1,000.00
| | | VAT 20% | 200.00
| | | Total | €1,200.00
"""
VALUES = {"number": "A-1", "issue_date": "2026-03-02", "kind": "invoice", "seller": "Acme Anvils Ltd"}
VALUES |= {"order_reference": "PO-1", "currency": "EUR"}
VALUES |= {"net": "1000.00", "tax": "200.00", "total": "1200.00", "payable": "1200.00"}


def paper(text):
    return pdfium.PdfDocument(printed(text))[0].render(scale=2.5, crop=(0, 620, 0, 0)).to_pil().convert("RGB")


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(data):
    return scans.read_scan(read_data(data, "scan"), data)[0]


def photo():
    """As a phone stores it: on its side, with a tag that says so."""
    (exif := Image.Exif())[0x0112] = 6
    return saved(paper(TOP + SUMS).rotate(92, Image.Resampling.BICUBIC, True, fillcolor="white"), "JPEG", exif=exif)


@pytest.mark.slow
def test_a_photo_that_matches_waits_filled_in_and_one_approval_posts_it(start, office):
    run = start("", files={"IMG_1.jpg": photo()})

    request = held(run)["IMG_1.jpg"]
    assert ({name: request.args["bill"][name] for name in VALUES}, office.posted()) == (VALUES, [])
    assert "read by OCR. Check each value against the file." in request.preview["held because"]
    approve(run, "IMG_1.jpg")

    assert outcomes(run) == {"IMG_1.jpg": "posted"}
    assert "Read from a picture, and confirmed." in run.output["files"][0]["note"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "scan",
    [
        lambda: saved(paper(TOP), "TIFF", save_all=True, append_images=[paper(SUMS)]),
        lambda: saved(paper(TOP + SUMS).rotate(90, expand=True), "PDF"),
    ],
    ids=["two pages", "on its side"],
)
def test_a_scan_is_read_whole_and_upright(scan):
    assert read(scan()).model_dump(mode="json", include=set(VALUES)) == VALUES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        (lambda: picture(600, 800)[:60], "may be damaged"),
        (lambda: saved(Image.new("1", (10_000, 9_000)), "PNG"), "at most 80 megapixels"),
        (lambda: printed(*[""] * 11), "at most 10 pages"),
    ],
)
def test_a_picture_that_ocr_cannot_read_is_left_to_be_keyed_in(scan, cause):
    partial = read(scan())

    assert (partial.proposal(), cause in partial.doubts[1]) == (Proposal(), True)


def test_a_model_fills_only_the_gaps_and_each_difference_is_shown():
    scan = read_data(picture(600, 800), "scan").model_copy(update={"number": "A-7"})

    partial = scans.with_reading(scan, Proposal(**VALUES | {"total": "1300.00"}))

    assert (partial.number, partial.seller) == ("A-7", "Acme Anvils Ltd")
    assert "For its number, OCR read A-7 and the model A-1." in partial.doubts
    assert "Its net amount and tax come to 1200.00, but its total is 1300.00." in partial.doubts


@pytest.mark.slow
def test_without_ocr_a_model_is_shown_the_picture_and_a_person_still_confirms(office, monkeypatch):
    monkeypatch.setattr(scans, "find_spec", lambda name: None)
    monkeypatch.setenv("ONCEWARD_PAYABLES_APPROVERS", "ana")
    with StandIn("anthropic", lambda request: Say(json.dumps(VALUES))) as model:
        for name, value in {**model.environment, "ONCEWARD_MODEL": f"{model.name}-{os.urandom(4).hex()}"}.items():
            monkeypatch.setenv(name, value)
        with Onceward([payables], roles=members) as app:
            run = app.start("payables", "", files={"a.jpg": photo()}, actor="clerk").wait(60)
            because = held(run)["a.jpg"].preview["held because"]
            assert ("read by a model" in because, "OCR is not installed" in because, office.posted()) == (
                True,
                True,
                [],
            )
            approve(run, "a.jpg")

    assert office.posted() == ["a.jpg"]
    assert [len(request.files) for request in model.requests] == [1]
