"""Pictures and PDFs before each provider. Slow, since each file is decoded in a process of its own."""

import io
import os
import sys

import pytest
from PIL import Image

from onceward import Agent, Context, Onceward, Read, tool
from onceward.agents import attachments
from onceward.base.redaction import keep_configured
from onceward.models import Model, ModelError, Reply, call
from tests.support.pictures import filled_form, noise, opened, pdf, picture, saved, texts_of
from tests.support.providers import Fail, Say, StandIn

pytestmark = pytest.mark.slow

RECEIPT = "Receipt 4471 from the corner shop, with a total of 18.40 euros"


@tool(effect=Read())
def look(ctx: Context, path: str, page: int = 1) -> str:
    """Look at a file."""
    return ctx.files.show(path, page=page).path


@tool(effect=Read())
def wait() -> str:
    """Do nothing."""
    return "Nothing. " * 40


@pytest.fixture
def start(harness):
    def start(model, files, tools=(look, wait)):
        app = harness.deploy(Onceward([Agent("clerk", tools=tools)]), models={"clerk": model})
        return app.start("clerk", "Read these.", files=files).wait()

    return start


@pytest.fixture
def sent(start, stand_in):
    """The one request that a run with these files makes."""

    def sent(files, kind="anthropic", context_tokens=200_000, **options):
        provider = stand_in(kind, context_tokens=context_tokens)
        assert (start(provider.model(**options), files).status, provider.rejections) == ("completed", [])
        (request,) = provider.requests
        return request

    return sent


def test_an_uploaded_picture_reaches_the_model_whatever_its_name(sent, kind):
    request = sent({"scan.txt": picture(), "sales.png": "BMW,12\nAudi,9\n" * 9}, kind)
    assert [(each.media_type, each.data) for each in request.files] == [("image/png", picture())]
    assert "[Attached: scan.txt]" in request.text
    assert "[sales.png (126 bytes) is in the workspace.]" in request.text


def test_a_pdf_goes_whole_or_as_text_to_a_server_that_takes_none(sent, kind):
    request = sent({"receipt": pdf(RECEIPT)}, kind)
    assert [each.data for each in request.files] == ([] if kind == "compatible" else [pdf(RECEIPT)])
    assert (RECEIPT in request.text) == (kind == "compatible")


def test_a_scanned_page_goes_as_a_picture_to_a_server_that_takes_no_pdf(sent):
    (page,) = sent({"scan.pdf": picture((300, 400), "blue", "PDF")}, "compatible").files
    assert opened(page.data).getpixel((50, 50)) == pytest.approx((0, 0, 255), abs=8)


def test_results_and_messages_carry_files_and_signed_thoughts_outlast_a_deploy(harness, stand_in, kind):
    calls = [call("look", path="a.png"), call("wait")]
    provider = stand_in(kind, Say(calls=calls, thinking="Hm"), Say("Red.", thinking="So"), Say("Blue."))
    app, models = Onceward([Agent("clerk", tools=[look, wait])]), {"clerk": provider.model()}
    run = harness.deploy(app, models=models).start("clerk", "Look.", files={"a.png": picture((3000, 100))}).wait()
    run = harness.deploy(app, models=models).run(run.id)
    run.steer("And this?", files={"a.png": picture(color="blue")})
    assert (run.wait().output, provider.rejections) == ("Blue.", [])
    first, second, third = (request.files for request in provider.requests)
    assert (second[:1], third[:2]) == (first, second)
    assert [each.in_result for each in third] == [False, kind != "compatible", False]
    assert [opened(each.data).getpixel((0, 0)) for each in third] == [(255, 0, 0), (255, 0, 0), (0, 0, 255)]


def test_a_photo_is_turned_upright_scaled_and_stripped_of_its_exif(sent):
    image, exif = Image.new("RGB", (8400, 2100), "white"), Image.Exif()
    image.paste("red", (0, 0, 2000, 2100))
    exif[0x0112], exif[0x010F] = 6, "The camera's maker"
    (file,) = sent({"photo.jpg": saved(image, "JPEG", exif=exif)}).files
    assert (file.size, b"maker" in file.data) == ((392, 1568), False)
    assert opened(file.data).getpixel((200, 10)) == pytest.approx((255, 0, 0), abs=8)


def test_other_kinds_of_picture_become_ones_that_every_server_decodes(sent):
    frames = {"save_all": True, "append_images": [Image.new("RGB", (64, 48), "blue")]}
    files = {
        "a": picture(kind="WEBP", lossless=True),
        "b": picture(kind="GIF", **frames),
        "c": picture(color=(0, 0, 0, 0), mode="RGBA"),
        "d": picture(color=0x8000, mode="I;16"),
        "e": picture(color=(0, 255, 255, 0), mode="CMYK", kind="TIFF"),
    }
    request = sent(files, "compatible")
    colors = [opened(each.data).getpixel((5, 5)) for each in request.files]
    assert colors == [(255, 0, 0), (255, 0, 0), (255, 255, 255), (128, 128, 128), (255, 0, 0)]
    assert "[Attached: b, only its first frame]" in request.text


def test_a_file_that_cannot_be_shown_gets_a_note_and_the_rest_are_shown(sent):
    files = {
        "cut.png": noise((200, 200))[:5000],
        "bomb.png": picture((20_000, 20_000), 0, mode="1"),
        "cut.pdf": b"%PDF-1.7\nnothing more",
        "locked.pdf": pdf(RECEIPT, password="secret"),
        "phone.heic": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(100),
        "empty.png": b"",
        "good.png": picture(),
    }
    request = sent(files)
    assert [each.data for each in request.files] == [picture()]
    for name, why in {
        "cut.png": "it is damaged",
        "bomb.png": "it has 20,000 by 20,000 pixels",
        "cut.pdf": "it is damaged",
        "locked.pdf": "it needs a password",
        "phone.heic": "it is image/heic",
    }.items():
        assert f"[{name} is in the workspace, and is not shown: {why}" in request.text


def test_a_decoder_that_does_not_finish_is_ended(sent, monkeypatch):
    monkeypatch.setattr(attachments, "SECONDS_EACH", 0.001)
    assert "it took too long to open" in sent({"a.png": picture()}).text


def test_without_the_extra_the_note_gives_the_command(sent, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "filetype", None)
    request = sent({"a.png": picture(), "b.csv": "1,2"})
    assert (request.files, request.text.count("pip install 'onceward[images]'")) == ([], 1)
    assert "onceward[images]" in caplog.text


def test_a_pdf_that_opens_without_its_password_is_sent_unencrypted(sent):
    assert texts_of(sent({"a.pdf": pdf(RECEIPT, password="")}).files[0].data) == [RECEIPT]


def test_a_long_pdf_is_cut_and_can_be_read_on_past_the_limit_on_pages(start):
    def respond(request):
        if not request.tools:
            return Say("So far, so good.")
        return Say("Read.") if "pages 101 to" in request.text else Say(calls=call("look", path="a.pdf", page=101))

    with StandIn("anthropic", respond, context_tokens=1_000_000) as provider:
        run = start(provider.model(), {"a.pdf": pdf(*(f"Page {n}" for n in range(1, 131)))})
    assert (run.output, provider.rejections) == ("Read.", [])
    assert "[Attached: a.pdf, only pages 1 to 100 of 130]" in provider.requests[0].text
    assert texts_of(provider.requests[-1].files[-1].data) == [f"Page {n}" for n in range(101, 131)]


def test_pictures_are_scaled_to_a_small_window(sent):
    request = sent({"a": picture((1500, 1500)), "b": picture((1500, 1500))}, "compatible", context_tokens=4096)
    assert [each.size for each in request.files] == [(776, 776), (775, 775)]


def test_heavy_pictures_stay_within_the_size_of_a_request(start):
    heavy, looks = noise((1500, 1500), "JPEG", quality=100), iter(range(5))

    def respond(request):
        more = request.tools and next(looks, None) is not None
        return Say(calls=call("look", path="a.jpg")) if more else Say("Seen.")

    with StandIn("bedrock", respond) as provider:
        assert start(provider.model(), {"a.jpg": heavy, "b.jpg": heavy, "c.jpg": heavy, "d.jpg": heavy}).output
    assert provider.rejections == []
    assert any("condensed" in request.text for request in provider.requests)


def test_a_compaction_keeps_the_tasks_picture_and_the_one_not_yet_seen(start):
    @tool(effect=Read())
    def draw(ctx: Context, shade: int) -> None:
        """Draw."""
        ctx.files.write(f"{shade}.png", picture((1000, 1000), (shade, 0, 0)))
        ctx.files.show(f"{shade}.png")

    shades, latest = iter(range(1, 9)), []

    def respond(request):
        if not request.tools:
            return Say("Some were drawn.")
        latest.append([opened(each.data).getpixel((0, 0))[0] for each in request.files])
        return Say(calls=call("draw", shade=shade)) if (shade := next(shades, None)) else Say("Done.")

    with StandIn("openai", respond, context_tokens=8000) as provider:
        run = start(provider.model(), {"a.png": picture()}, [draw])
    assert (run.output, provider.rejections) == ("Done.", [])
    assert [(each[0], each[-1]) for each in latest] == [(255, 255), *((255, shade) for shade in range(1, 9))]
    assert "[1.png is in the workspace, and is not shown: there is no room any more.]" in provider.requests[-1].text


@pytest.mark.parametrize("by_setting", [False, True])
def test_a_model_that_cannot_see_gets_a_note_and_a_pdfs_text(sent, by_setting):
    os.environ["ONCEWARD_MODEL_VISION"] = str(not by_setting)
    request = sent({"a.png": picture(), "b.pdf": pdf(RECEIPT)}, vision=None if by_setting else False)
    assert (request.files, RECEIPT in request.text) == ([], True)
    assert "[a.png is a picture in the workspace, which you cannot be shown.]" in request.text


@pytest.mark.parametrize(
    "failure",
    [
        Fail("server_error", detail="image input is not supported - hint: you may need to provide the mmproj"),
        Fail("bad_request", detail="messages[0].content must be a string"),
    ],
)
def test_a_server_that_takes_no_pictures_is_asked_again_without_and_only_once(start, failure):
    def respond(request):
        return failure if request.files else Say("Done.") if request.number == 2 else Say(calls=call("wait"))

    with StandIn("compatible", respond) as provider:
        run = start(provider.model(), {"a.png": picture()})
    assert (run.output, [len(each.files) for each in provider.requests]) == ("Done.", [1, 0, 0, 0])
    assert "which you cannot be shown" in provider.requests[-1].text
    assert [failure.detail in each.text for each in run.facts() if each.kind == "files.refused"] == [True]


def test_one_rejected_picture_leaves_the_earlier_ones_and_their_signed_thoughts(start):
    def respond(request):
        if any(each.data == picture(color="blue") for each in request.files):
            return Fail("bad_request", detail="Could not process image")
        return Say(f"{len(request.files)} seen.", thinking="Hm")

    with StandIn("anthropic", respond) as provider:
        run = start(provider.model(), {"a.png": picture()})
        run.steer("This?", files={"b.png": picture(color="blue")})
        run.wait().steer("This?", files={"c.png": picture(color="green")})
        assert (run.wait().output, provider.rejections) == ("2 seen.", [])


def test_an_outage_or_another_fault_costs_no_picture(start, stand_in):
    provider = stand_in("openai", Fail("overloaded"), Fail("bad_request"), Fail("bad_request"))
    run = start(provider.model(), {"a.png": picture()})
    assert run.status == "stuck"
    run.retry()
    assert (run.wait().output, [len(each.files) for each in provider.requests]) == ("Done", [1, 1, 0, 1])


def test_a_fallback_that_sees_is_shown_what_the_first_model_is_not(laptop, stand_in):
    blind, seeing = stand_in("compatible", Fail("overloaded")), stand_in("anthropic")
    app = laptop.deploy(Agent("clerk", model=[blind.model(vision=False), seeing.model()]))
    assert app.start("clerk", "Read.", files={"a.png": picture()}).wait(60).output == "Done"
    assert [len(each.requests[0].files) for each in (blind, seeing)] == [0, 1]


@pytest.mark.parametrize(("sees", "fails"), [(True, False), (False, False), (True, True)])
def test_a_model_of_ones_own_says_whether_it_sees(start, sees, fails):
    class Own(Model):
        name, vision = "own", sees

        def reply(self, turn):
            (task,) = turn.messages
            if task.files and fails:
                raise ModelError("No pictures.")
            return Reply(str(Image.open(io.BytesIO(task.files[0].read())).size) if task.files else task.text)

    output = start(Own(), {"a.png": picture()}).output
    assert output == "(64, 48)" if sees and not fails else "cannot be shown" in output


def test_a_picture_that_a_filter_refuses_stops_the_run_until_a_person_sends_it_on_without(start):
    with StandIn(
        "openai", lambda request: Say("No." if request.files else "Fine.", refused=bool(request.files))
    ) as provider:
        run = start(provider.model(), None)
        run.steer("Look.", files={"a.png": picture()})
        assert (run.wait().status, "refused" in run.reason) == ("stuck", True)
        run.retry()
        assert (run.wait().output, "a.png is in the workspace" in provider.requests[-1].text) == ("Fine.", True)


def test_a_refused_picture_that_came_with_the_task_is_left_out_by_a_retry_too(start):
    with StandIn("openai", lambda request: Say("Fine.", refused=bool(request.files))) as provider:
        run = start(provider.model(), {"a.png": picture()})
        assert run.status == "stuck"
        run.retry()
        assert (run.wait().output, "a.png is in the workspace" in provider.requests[-1].text) == ("Fine.", True)


@pytest.mark.parametrize("words", [f"{RECEIPT}, paid with", "Key:"])  # A page with few words is taken for a scan.
def test_a_pdf_that_holds_a_secret_goes_only_as_its_scrubbed_text(sent, words):
    keep_configured(secret := "bank-token-5f1c9a77e2d04b36")
    request = sent({"log.pdf": pdf(f"{words} {secret}")})
    assert ([each.media_type for each in request.files], secret in request.text) == ([], False)
    assert f"{words} [redacted]" in request.text


@pytest.mark.parametrize("drawn", [True, False])
def test_what_was_typed_into_a_form_is_part_of_its_page(sent, drawn):
    form = filled_form("Expense claim. Enter the total of your receipts below.", "1,284.50", drawn)
    request = sent({"claim.pdf": form}, "compatible")
    assert ("1,284.50" in request.text, [each.media_type for each in request.files]) == (True, ["image/jpeg"])
    assert "Expense claim." in request.text
    assert [each.data for each in sent({"claim.pdf": form}).files] == [form]
