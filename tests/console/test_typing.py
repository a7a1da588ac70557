from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from onceward import InvalidInputError, tool
from onceward.app.edits import MOST_ROWS, EditForm
from onceward.base.readings import dates_meant, numbers_meant


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (
            ["1234.56"],
            "1234.56|1234,56|1,234.56|1.234,56|1 234,56|1\u202f234.56|1'234.56|€1.234,56|1234.56 eur|+1234.56",
        ),
        (["1234567"], "1.234.567|1,234,567|12,34,567|1 234 567"),
        (["-12.50"], "-12.50|\u221212,50|(12.50)|12.50-|-€ 12.50|€ -12.50"),
        (["12.00"], "12,-|12.--"),
        (["0.080"], "0.080|,080"),
        (["1234.080"], "1234.080"),
        (["1080", "1.080"], "1.080|1,080"),
        (["1.0800"], "1.0800"),
        ([], "|abc|1,2,3|1.23.456,7.8|12 34|1,234 567|12k|12 USD|--5|1-2|NaN|\u0663|1.234.56|-"),
    ],
)
def test_a_number_is_read_as_people_write_it_and_never_guessed(meant, spellings):
    for typed in spellings.split("|"):
        assert numbers_meant(typed, ["EUR"]) == meant, typed


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (
            ["2026-03-02"],
            "2026-03-02|2026/3/2|20260302|2.3.2026|02.03.26|2 Mar 2026|March 2nd, 2026|2. März 2026|2-mar-26",
        ),
        (["2026-03-31"], "31/03/2026|3/31/2026|31st of March 2026|31 de marzo de 2026"),
        (["2026-03-03"], "3/3/26"),
        (["2026-03-02", "2026-02-03"], "02/03/2026|2-3-2026"),
        (["2003-02-26", "2026-02-03"], "26-02-03"),
        ([], "|soon|31.2.2026|2 Mar|2 Jui 2026|13/13/2026|1/2/345|2026-03-02 10:00|" + "9" * 800 + "/1/2026"),
    ],
)
def test_a_date_is_read_as_people_write_it_and_never_guessed(meant, spellings):
    for typed in spellings.split("|"):
        assert [each.isoformat() for each in dates_meant(typed)] == meant, typed


class Line(BaseModel):
    sku: str = Field(min_length=2)
    price: Decimal = Field(gt=0)
    note: str | None = None


class Part(BaseModel):
    name: str
    inside: "Part | None" = None


@tool
def order(lines: list[Line], count: int = 1, due: date | None = None, part: Part | None = None) -> None: ...


def filled(lines, typed, rows=None, **sent):
    """The form with these fields typed into. A key of `sent` is a field and what is done to it."""
    args = order.store({"lines": [{"sku": sku, "price": "1"} for sku in lines]})
    counts = {f"{EditForm(args, order.schema, (), {}).fields['lines'].name}-rows": str(rows or len(lines))}
    fields = EditForm(args, order.schema, (), counts).fields
    acts = {f"{fields[field].name}-{act}": value for act, (field, value) in sent.items()}
    return EditForm(args, order.schema, (), counts | acts | {fields[name].name: x for name, x in typed.items()})


def errors(form):
    return {each.full_label: each.error for each in form.errors}


def test_rows_are_added_to_an_empty_list_and_one_left_blank_is_dropped():
    edited = filled([], {"lines.1.sku": "AB", "lines.1.price": "2,50"}, rows=2).read()
    assert edited == {"lines": [{"sku": "AB", "price": "2.50"}], "count": 1, "due": None, "part": None}


def test_a_half_filled_row_asks_for_what_it_lacks():
    (form := filled([], {"lines.0.note": "x"}, rows=1)).read()
    assert errors(form) == {"Sku in row 1": "This is required.", "Price in row 1": "This is required."}


def test_an_error_stays_with_its_row_when_an_earlier_one_is_removed():
    form = filled(["AA", "BB"], {"lines.1.price": "0"}, remove=("lines.0", "on"))
    with pytest.raises(InvalidInputError) as refusal:
        order.store(form.read())
    form.place(refusal.value.problems)
    assert errors(form) == {"Price in row 2": "This must be more than 0."}


def test_an_answer_about_other_text_does_not_settle_an_ambiguous_number():
    assert filled([], {"count": "1.080"}, means=("count", "1080 for 1.080")).read()["count"] == 1080
    (form := filled([], {"count": "2.080", "due": "3/2/2026"}, means=("due", "2026-03-02 for 2/3/2026"))).read()
    assert errors(form) == {"Count": "Is this what 2.080 means?", "Due": "Which do you mean by 3/2/2026?"}


def test_an_object_that_is_not_there_yet_has_fields():
    assert filled([], {"part.name": "Cog"}).read()["part"] == {"name": "Cog"}


def test_no_more_rows_are_drawn_than_the_limit():
    lines = filled([], {}, rows=9999).fields["lines"]
    assert (len(lines.parts), lines.can_add) == (MOST_ROWS, False)
