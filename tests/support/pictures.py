"""Pictures and PDFs for tests, and a model that looks at them."""

import io
import random

import pypdf
from PIL import Image
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    NumberObject,
    RectangleObject,
    TextStringObject,
)

from onceward.models import Model, Reply


class Viewer(Model):
    """Sees everything, and keeps what it was given. Each item is a turn: a call, or a list of them."""

    name = "viewer"
    vision = reads_pdfs = True

    def __init__(self, *script):
        self.script, self.turns = script, []

    def reply(self, turn):
        self.turns.append(turn)
        if turn.number >= len(self.script):
            return Reply("Seen.")
        calls = self.script[turn.number]
        return Reply(calls=tuple(calls) if isinstance(calls, list) else (calls,))

    @property
    def files(self):
        return [file for each in self.turns[-1].messages for file in getattr(each, "files", ())]

    @property
    def text(self):
        return "\n".join(each.text for each in self.turns[-1].messages)


def picture(size=(64, 48), color="red", kind="PNG", mode="RGB", **options):
    return saved(Image.new(mode, size, color), kind, **options)


def noise(size, kind="PNG", seed=0, **options):
    """It hardly compresses."""
    return saved(Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3)), kind, **options)


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def pdf(*texts, password=None):
    """A page for each text."""
    writer = pypdf.PdfWriter()
    font = _names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in texts:
        page, content = writer.add_blank_page(595, 842), DecodedStreamObject()
        page[NameObject("/Resources")] = _names(Font=_names(F1=font))
        content.set_data(f"BT /F1 12 Tf 40 800 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "the owner's")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def filled_form(text, value, drawn=True):
    """One page with one field. Some programs store a value and leave its drawing to the viewer."""
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf(text)))
    page, look = writer.pages[0], TextStringObject("/F1 12 Tf 0 g")
    field = _names(Type="/Annot", Subtype="/Widget", FT="/Tx", Rect=RectangleObject([40, 700, 300, 720]))
    field.update({NameObject("/T"): TextStringObject("total"), NameObject("/V"): TextStringObject(value)})
    field.update({NameObject("/DA"): look, NameObject("/F"): NumberObject(4)})
    fields = ArrayObject([writer.add_annotation(0, field).indirect_reference])
    writer.root_object[NameObject("/AcroForm")] = _names(Fields=fields, DR=page["/Resources"])
    # Pages often inherit their size, which must outlast the flattening of the form.
    writer.root_object["/Pages"][NameObject("/MediaBox")] = page.pop("/MediaBox")
    if drawn:
        writer.update_page_form_field_values(page, {"total": value}, auto_regenerate=False)
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def texts_of(data):
    return [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]


def _names(**fields):
    return DictionaryObject(
        {NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in fields.items()}
    )
