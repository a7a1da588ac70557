"""Uploads, downloads and charts."""

import io

import pytest

from onceward.web.uploads import MAX_UPLOAD, image_type
from tests.console.person import PREFIX, Page, Person
from tests.support.charts import SVG, artist, png


def test_the_start_form_takes_files_and_sent_twice_starts_one_run(laptop):
    ana = Person.signed_in(app := laptop.deploy(artist()))
    fields = dict(ana.open("/runs/new").form("Start the run").form_values())

    def send(name, content, **options):
        data = fields | {"files": (io.BytesIO(content), name)}
        return Page(ana.client, ana.client.post(f"{PREFIX}/runs/new", data=data, follow_redirects=True, **options))

    first, again, other, none = send("a.csv", b"1"), send("a.csv", b"1"), send("a.csv", b"22"), send("", b"")
    assert first.path == again.path != other.path
    assert ("a.csv 1 byte" in first.text, "a.csv 2 bytes" in other.text, none.links("/files")) == (True, True, [])
    assert "not a path inside" in send("../a", b"").alert("Start the run")
    assert send("a", b"", environ_overrides={"CONTENT_LENGTH": str(MAX_UPLOAD + 1)}).status == 413
    fields["csrf"] = ""
    assert (send("b", b"").status, len(app.runs())) == (403, 3)


def test_each_call_shows_the_chart_as_it_drew_it(laptop):
    run = laptop.start(artist(40, 80)).wait(30)
    ana = Person.signed_in(laptop.app)
    sources = ana.open(f"/runs/{run.id}").tree.xpath("//*[@id='timeline']//img/@src")
    assert [ana.client.get(each, buffered=True).data for each in sources] == [png(40), png(80)]


def test_odd_names_stay_text_and_no_file_is_served_as_a_page(laptop):
    files = {'"><b>%41?#\u202e.svg': SVG, "page.html": "<script>1</script>", "fake.png": "<html><svg >"}
    run = laptop.start(artist(), files=files).wait(30)
    ana = Person.signed_in(laptop.app)
    page = ana.open(f"/runs/{run.id}").follow("All files, with images")
    assert ('"><b>%41?#\\u202e.svg' in page.text, page.tree.xpath("//b")) == (True, [])
    assert page.tree.xpath("//main//img/@src") == page.links(".svg")
    served = [ana.client.get(each, buffered=True) for each in page.links("/files/")]
    assert [each.mimetype for each in served] == ["image/svg+xml", *["application/octet-stream"] * 2]
    for headers in (each.headers for each in served):
        assert headers["Content-Disposition"].startswith("attachment;")
        assert (headers["Content-Security-Policy"][:8], headers["X-Content-Type-Options"]) == ("sandbox;", "nosniff")


def test_many_files_come_in_pages(laptop, monkeypatch):
    monkeypatch.setattr("onceward.web.console.runs.FILES_PER_PAGE", 2)
    run = laptop.start(artist(), files=dict.fromkeys("abc", "")).wait(30)
    last = Person.signed_in(laptop.app).open(f"/runs/{run.id}/files").follow("More files")
    assert last.links("/files") == [f"{PREFIX}/runs/{run.id}/files/c"]


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (b"\xff\xd8\xff\xe0", "image/jpeg"),
        (b"GIF89a", "image/gif"),
        (b"RIFF\n\0\0\0WEBP", "image/webp"),
        (b"RIFF\0\0\0\0WAVE", None),
        (b"<!-- -->" * 500 + b"<html>", None),
        (b"", None),
    ],
    ids=["jpeg", "gif", "webp", "sound", "comments", "empty"],
)
def test_an_image_is_known_by_its_content(head, kind):
    assert image_type(io.BytesIO(head)) == kind


def test_a_message_takes_a_picture_which_the_timeline_shows_as_it_was_sent(laptop):
    run = laptop.start(artist()).wait(30)
    ana = Person.signed_in(laptop.app)
    for width in (40, 80):
        fields = dict(ana.open(f"/runs/{run.id}").form("Send the message").form_values()) | {"text": "Look"}
        for _ in range(2):
            ana.client.post(f"{PREFIX}/runs/{run.id}/steer", data=fields | {"files": (io.BytesIO(png(width)), "a")})
        run.wait(30)
    sources = ana.open(f"/runs/{run.id}").tree.xpath("//*[@id='timeline']//img/@src")
    assert [ana.client.get(each, buffered=True).data for each in sources] == [png(40), png(80)]
