import io

import pytest
from PIL import Image

from onceward import Agent, Approval, tool
from onceward.models import call
from tests.console.person import Person
from tests.support.bank import Script


@tool(approval=Approval("finance"))
def send(path: str) -> None: ...


def request_about(laptop, name, content):
    app = laptop.deploy(Agent("sender", model=Script(call(send, path=name)), tools=[send]))
    run = app.start("sender", files={name: content, "other.txt": b"No"}).wait()
    return Person.signed_in(app).open(f"/approvals/{run.approvals()[0].id}")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_each_page_of_a_document_is_drawn(laptop, kind):
    first, second = (Image.new("RGB", (60, 80), colour) for colour in ("white", "black"))
    first.save(content := io.BytesIO(), kind, save_all=True, append_images=[second])
    page = request_about(laptop, "in/a scan", content.getvalue())
    addresses = page.tree.xpath("//main//img/@src")
    drawn = [Image.open(io.BytesIO(page.client.get(each).data)) for each in addresses]
    assert [each.getpixel((30, 30))[0] > 128 for each in drawn] == [True, False]
    assert page.client.get(addresses[0].replace("/pages/1/", "/pages/3/")).status_code == 409
    assert page.client.get(addresses[0].replace("in/a%20scan", "other.txt")).status_code == 404


@pytest.mark.slow
def test_a_damaged_document_says_so_and_can_still_be_downloaded_and_decided(laptop):
    page = request_about(laptop, "a.pdf", b"%PDF-1.7 and no more")
    assert "It cannot be shown here, because it is damaged" in page.text
    assert (len(page.links("/files/")), "Approve" in page.buttons) == (1, True)


def test_a_short_text_is_shown_as_text(laptop):
    page = request_about(laptop, "letter.txt", b"Dear <b>Ana</b>")
    assert page.tree.xpath("//*[@aria-label='The document']//p[.='Dear <b>Ana</b>']")
