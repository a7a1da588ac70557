"""Zips and saved e-mails, and what is said of a file that is of no use."""

import base64
import gzip
import zipfile

import pytest

from steps.payables.formats import UnreadableError, containers, read_data
from tests.payables.documents import Document
from tests.payables.office import approve, outcomes
from tests.payables.post import compound_file, mail, outlook, picture, zipped

INVOICE = Document().ubl()


def part(number, **changes):
    return Document(**{"number": number, "order": "PO-2", "price": "100.00"} | changes)


def unpacked(data):
    """Each file's bytes, or else what is said of it."""
    found = containers.unpack("in", data, set())
    return {x.path.removeprefix("in!/"): x.data if isinstance(x, containers.Member) else x.note for x in found}


def test_each_invoice_in_a_container_has_a_row_that_names_it(start, office, monkeypatch):
    monkeypatch.setattr("functions.payables.CHUNK", 2)
    forwarded = mail({"b.zip": zipped({"held.xml": part("A-3", account="XX66").ubl()})})
    files = {
        # Stored, so that a PDF's header is among its first bytes.
        "a.zip": zipped({"a.pdf": part("A-1").pdf(part("A-1").cii()), "notes.txt": "Hello"}, zipfile.ZIP_STORED),
        "b.eml": bytes(mail({"Fwd.eml": forwarded}, inline={"logo.png": picture(200, 80)})),
        "c.xml": part("C-1", code="381").ubl(),
        "d.msg": outlook({"a.xml": part("A-2").ubl()}),
    }
    run = start("", files=files)
    with run.open_file(held := "b.eml!/Fwd.eml!/b.zip!/held.xml") as file:
        assert file.read() == part("A-3", account="XX66").ubl()
    approve(run, held)

    assert outcomes(run) == {
        **dict.fromkeys(["a.zip", "b.eml", "b.eml!/Fwd.eml", "b.eml!/Fwd.eml!/b.zip", "d.msg"], "opened"),
        **dict.fromkeys(["a.zip!/a.pdf", held, "c.xml", "d.msg!/a.xml"], "posted"),
        "a.zip!/notes.txt": "unreadable",
    }
    assert office.posted() == ["a.zip!/a.pdf", "c.xml", "d.msg!/a.xml", held]
    assert run.output["files"][3]["note"] == "An e-mail with 1 file. Left out as logos or signatures: logo.png."
    assert outcomes(start("", files={"again.zip": files["a.zip"]}))["again.zip!/a.pdf"] == "already posted"


@pytest.mark.parametrize(("name", "encoding"), [("Ma\u0308rz.xml", "utf-8"), ("März.xml", "cp850")])
def test_a_name_is_read_as_macos_and_windows_write_it(name, encoding):
    raw = name.encode(encoding)
    data = zipped({"x" * len(raw): INVOICE, "__MACOSX/._x": b"fork", ".DS_Store": b"", "empty/": b""})

    assert unpacked(data.replace(b"x" * len(raw), raw)) == {"März.xml": INVOICE, "in": "A zip with 1 file."}


def test_no_name_leads_out_of_its_zip_or_takes_the_place_of_another():
    names = ["../../a.xml", "/a.xml", "..\\out\\report.csv", "b\n.xml", "c" * 300 + ".xml"]

    found = unpacked(zipped({name: name for name in names}))

    assert found.keys() == {"a.xml", "(2) a.xml", "out/report.csv", "b_.xml", "c" * 56 + ".xml", "in"}
    assert {found["a.xml"], found["(2) a.xml"]} == {b"../../a.xml", b"/a.xml"}


def changed(data, offset, value):
    """In the zip's directory, in the entry of its first file."""
    at = data.index(b"PK\1\2") + offset
    return data[:at] + value + data[at + len(value) :]


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (8, b"\1\0", "has a password"),
        (10, b"\x0c\0", "unusual method of compression"),
        (16, b"\0\0\0\0", "damaged inside its zip"),
        (24, (3 * 2**30).to_bytes(4, "little"), "3,072 MiB when unpacked"),
        (24, (9).to_bytes(4, "little"), "damaged inside its zip"),
        (40, b"\xff\xa1", "It is a link"),
    ],
)
def test_a_file_that_cannot_be_unzipped_keeps_no_other_from_it(offset, value, cause):
    found = unpacked(changed(zipped({"a.xml": INVOICE, "b.xml": INVOICE}), offset, value))

    assert cause in found["a.xml"]
    assert found["b.xml"] == INVOICE


def test_the_limits_count_all_that_is_nested():
    inner = zipped({str(n): b"" for n in range(containers.MAX_FILES // 2)})
    large = changed(zipped({"a": b""}), 24, (90 * 2**20).to_bytes(4, "little"))
    deep = INVOICE
    for _ in range(9):
        deep = zipped({"z": deep})

    assert "may hold 2,000 files" in unpacked(zipped({"a": inner, "b": inner}))["b"]
    assert "of 250 MiB" in unpacked(zipped(dict.fromkeys("abc", large)))["c"]
    assert "inside 4 others" in unpacked(deep)["z!/z!/z!/z"]


def test_a_photo_that_is_shown_inline_is_no_logo():
    inline = {"photo.png": picture(900, 1200), "banner.png": picture(1400, 300), "icon.png": picture(32, 32)}

    found = unpacked(bytes(mail({"smime.p7s": b"0\x82", "Ana.vcf": b"BEGIN:VCARD"}, inline)))

    assert found == {
        "photo.png": inline["photo.png"],
        "in": "An e-mail with 1 file. Left out as logos or signatures: banner.png, icon.png, smime.p7s, Ana.vcf.",
    }


@pytest.mark.parametrize("before", [b"", b"\xef\xbb\xbf", b"\r\n", b"From ana Mon Mar  2 10:00:00 2026\n"])
def test_an_email_is_opened_however_it_was_saved(before):
    data = before + bytes(mail({"Rechnung März.xml": INVOICE})).replace(b"\n", b"\r\n")

    assert unpacked(data)["Rechnung März.xml"] == INVOICE


def test_spaces_at_the_ends_of_an_emails_lines_change_no_attachment():
    data = bytes(mail({"a.xml": INVOICE})).replace(b"base64\n", b"base64  \n")

    assert (b"base64  " in data, unpacked(data)["a.xml"]) == (True, INVOICE)


def test_a_forwarded_email_is_opened_even_if_it_was_encoded():
    inner = base64.encodebytes(bytes(mail({"a.xml": INVOICE})))
    head = b"From: a@b.example\nTo: c@b.example\nContent-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"

    assert unpacked(head + inner)["forwarded.eml!/a.xml"] == INVOICE


def test_an_outlook_message_gives_the_files_of_one_that_it_forwards():
    found = unpacked(outlook({"image001.png": picture(90, 90), "FW: 3/26": {"ä.xml": INVOICE}, "Hello": {}}))

    assert found["FW: 3_26/ä.xml"].strip() == INVOICE.strip()
    assert "an e-mail with no file" in found["Hello"]
    assert found["in"] == "An e-mail with 2 files. Left out as logos or signatures: image001.png."


def test_a_signed_outlook_message_is_opened_and_a_sealed_one_says_so():
    signed = bytes(mail({"a.xml": INVOICE}))

    assert unpacked(outlook({"smime.p7m": signed[signed.index(b"Content-Type") :]}))["smime.p7m!/a.xml"] == INVOICE
    assert "encrypted or sealed" in unpacked(outlook({"smime.p7m": b"0\x82\0"}))["smime.p7m"]


def test_an_email_that_is_cut_short_says_so():
    data = bytes(mail({"a.xml": INVOICE, "b.xml": INVOICE}))

    assert "cut short" in unpacked(data[: data.index(b'filename="b.xml"') - 200])["the rest"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (bytes(mail()), "no invoice attached. If its text is the invoice, print it"),
        ((b"From ana Mon Mar  2 10:00:00 2026\n" + bytes(mail({"a.xml": INVOICE}))) * 2, "a mailbox"),
        (zipped({"a.xml": INVOICE})[:-30], "a damaged zip"),
        (zipped({"empty/": b""}), "a zip with no file"),
        (zipped({"[Content_Types].xml": "", "other.xml": ""}), "an Office document"),
        (compound_file({"WordDocument": b""}), "an Office document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_container_that_gives_nothing_says_what_it_is(data, cause):
    (note,) = unpacked(data).values()

    assert cause in note


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(INVOICE), "It is a .gz archive. Unpack it"),
        (b"7z\xbc\xaf\x27\x1c\0\4" + INVOICE, "It is a .7z archive. Unpack it"),
        (b"{\\rtf1 Invoice}", r"It is a .rtf file .* print it as a PDF"),
        (b"number,total\nA-1,5\n", "It is text"),
        (b"\1\0\2\0\7", "of a type that is not known"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_type_is_named_with_what_to_do(data, cause):
    with pytest.raises(UnreadableError, match=cause):
        read_data(data, "invoice.pdf")


def test_a_pdf_is_read_with_a_web_servers_header_before_it():
    data = b"HTTP/1.1 200 OK\r\n\r\n" + Document().pdf(Document().cii())

    assert read_data(data, "a").number == "A-1"
