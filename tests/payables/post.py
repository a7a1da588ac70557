"""Makes zips, saved e-mails and pictures."""

import io
import struct
import zipfile
from email.message import EmailMessage

from PIL import Image

END, FREE = 0xFFFFFFFE, 0xFFFFFFFF


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def picture(width, height, kind="PNG"):
    Image.new("L", (width, height), 255).save(file := io.BytesIO(), kind)
    return file.getvalue()


def mail(files=(), inline=()):
    """A file is bytes, or an e-mail that is forwarded."""
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "bills@acme.example", "ana@observatory.example", "Invoice"
    message.set_content("Please find it attached.")
    message.add_alternative("<p>Please find it attached.</p>", subtype="html")
    for name, data in dict(inline).items():
        message.get_body(["related", "html"]).add_related(data, "image", "png", cid=f"<{name}>", filename=name)
    for name, data in dict(files).items():
        kinds = ("application", "octet-stream") if isinstance(data, bytes) else ()
        message.add_attachment(data, *kinds, filename=name)
    return message


def outlook(files):
    """A .msg. A file is bytes, or the files of an e-mail that is forwarded."""
    return compound_file(_message(files))


def _message(files):
    tree = {"__properties_version1.0": b""}
    for place, (name, data) in enumerate(files.items()):
        content = {"37010102": data.ljust(4096)} if isinstance(data, bytes) else {"3701000D": _message(data)}
        streams = content | {"3707001F": name.encode("utf-16-le").ljust(4096, b"\0")}
        tree[f"__attach_version1.0_#{place:08}"] = {f"__substg1.0_{tag}": each for tag, each in streams.items()}
    return tree


def compound_file(tree):
    """Of up to 64 KiB, with no stream shorter than 4 KiB but empty ones, so that one table lists all its sectors."""
    table, sectors, entries = [0xFFFFFFFD], [], []

    def store(data):
        first, chunks = len(table), [data[at : at + 512].ljust(512, b"\0") for at in range(0, len(data), 512)]
        sectors.extend(chunks)
        table.extend([*range(first + 1, first + len(chunks)), END] if chunks else [])
        return first if chunks else END

    def add(name, content, sibling):
        entries.append(None)
        index, child, folder = len(entries) - 1, FREE, isinstance(content, dict)
        for each in content.items() if folder else ():
            child = add(*each, child)
        start, size = (END, 0) if folder else (store(content), len(content))
        fields = (2 * len(name) + 2, 5 if index == 0 else 1 if folder else 2, 1, FREE, sibling, child, start, size)
        entries[index] = struct.pack("<64sHBBIII36xIQ", name.encode("utf-16-le"), *fields)
        return index

    add("Root Entry", tree, FREE)
    fields = (0x3E, 3, 0xFFFE, 9, 6, 0, 1, store(b"".join(entries)), 0, 4096, END, 0, END, 0, 0, *[FREE] * 108)
    header = bytes.fromhex("D0CF11E0A1B11AE1") + struct.pack("<16x5H6x118I", *fields)
    return header + struct.pack("<128I", *table, *[FREE] * (128 - len(table))) + b"".join(sectors)
