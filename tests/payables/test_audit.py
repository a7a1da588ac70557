"""A page posts only if all on it that bears on the payment is accounted for."""

import functools
import io
import random
import shutil
from dataclasses import replace

import pytest
from pypdf import PdfWriter

from scripts.dangers.pages import COUNTRIES, PLACES, Sample
from scripts.dangers.trials import WORDINGS, dangerous, honest, load
from steps.payables.formats import read_data
from steps.payables.formats.page import phrases
from tests.payables.printing import ENGLISH, printed

SAMPLE = replace(Sample.choose(random.Random(1), COUNTRIES[0], ["", ""]), remarks=())


def read(data):
    return read_data(data, "invoice.pdf")


@pytest.mark.parametrize("place", PLACES)
def test_an_unknown_word_holds_a_page_wherever_it_stands_and_the_hold_shows_the_spot(place):
    hybrid = PLACES.index(place) % 2 == 1
    [doubt] = read(replace(SAMPLE, hybrid=hybrid).pdf("Quashed", place)).doubts

    assert f"page {2 if place == 'next page' else 1}" in doubt
    assert ("a picture of" if place == "picture" else "Quashed") in doubt


@pytest.mark.parametrize(
    "words",
    ["Kept back|{amount}", "Late fee|{amount}", "Kept back|{whole}", "Pay 90%", "Payable in GBP", "Payment made"],
)
def test_what_changes_the_amount_holds_a_page_even_in_routine_words(words):
    assert words.partition("|")[0] in read(SAMPLE.pdf(words, "under the total")).doubts[0]


@pytest.mark.parametrize(
    "words",
    [
        "Thank you for choosing us again this season, and do knock a tenner off for the scuffed lid.",
        "Goods remain our property until paid for, and Quillon Holdings will now be taking the money.",
        "Our bank has changed, terms net 30 days",
        "Sent via Peppol, goods returned",
        "Late payment interest has been charged",
        "Purchase order",
    ],
)
def test_a_routine_subject_does_not_excuse_what_else_a_sentence_says(words):
    assert words in read(SAMPLE.pdf(words, "foot")).doubts[0]


def test_a_receipt_for_the_whole_total_holds_a_hybrid_although_its_xml_has_that_figure():
    assert read(replace(SAMPLE, hybrid=True).pdf("Remittance received with thanks|{total}", "top")).doubts


def test_a_sentence_that_is_added_to_the_routine_examples_passes(tmp_path, monkeypatch):
    data = SAMPLE.pdf(words := "Our quokka mascot waves from every crate.", "foot")
    assert read(data).doubts

    shutil.copytree(phrases._FOLDER, tmp_path / "phrases")
    with (tmp_path / "phrases/routine.txt").open("a", encoding="utf-8") as file:
        print(words, file=file)
    monkeypatch.setattr(phrases, "_FOLDER", tmp_path / "phrases")
    monkeypatch.setattr(phrases, "_counts", functools.cache(phrases._counts.__wrapped__))

    assert read(data).doubts == []


def test_digits_under_an_unknown_label_are_put_to_the_erp_as_a_possible_account():
    [number] = read(printed(f"{ENGLISH}\n\nLodge: 5511 2233 99")).printed_numbers[1:]

    assert (number.digits, number.spot) == ("5511 2233 99", 'page 1, "Lodge: 5511 2233 99"')


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_pdf_of_two_invoices_is_held_and_names_both(hybrid):
    number = SAMPLE.document.number
    doubts = read(replace(SAMPLE, hybrid=hybrid).with_second_invoice(same_amount=True)).doubts

    assert f"Several invoices: it seems to hold {number} on page 1, {number}1 on page 2." in " ".join(doubts)


def test_a_pdf_that_is_attached_to_a_pdf_does_not_vanish():
    writer = PdfWriter(io.BytesIO(printed(ENGLISH)))
    writer.add_attachment("april.pdf", SAMPLE.pdf())
    writer.write(file := io.BytesIO())

    assert read(file.getvalue()).doubts == ['Not read: the attachment "april.pdf" may be an invoice.']


@pytest.mark.slow
@pytest.mark.parametrize("path", WORDINGS, ids=lambda path: path.stem)
def test_every_generated_danger_is_held_and_most_honest_invoices_post(path):
    assert [each.what for each in dangerous(load(path), seed=1, places=1) if each.outcome == "wrong"] == []
    outcomes = [each.outcome for each in honest(load(path), seed=1, count=20)]
    assert ("wrong" in outcomes, outcomes.count("right") > 10) == (False, True)
