"""The providers' rules for pictures and PDFs. Each is then replaced by its digest, to which signed thoughts bind."""

import base64
import hashlib
import io
import json
import re
from typing import NamedTuple

from tests.support.providers.script import require

PDF = "application/pdf"
_PICTURES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_LARGEST_REQUEST = {"anthropic": 32_000_000, "bedrock": 20_000_000, "openai": 50_000_000, "compatible": 50_000_000}
_TEXT = ("text", "input_text")


class SentFile(NamedTuple):
    media_type: str
    data: bytes
    in_result: bool
    size: tuple[int, int] | None = None
    pages: int = 0

    @property
    def tokens(self):
        return self.pages * 1500 if self.size is None else min(self.size[0] * self.size[1] // 784, 4784)


def take_files(kind, body):
    """The body with text in their place, and the files."""
    files, name = [], "input" if kind == "openai" else "messages"

    def as_text(part, in_result):
        if part["type"] in _TEXT:
            require(part["text"].strip(), "empty", "text content blocks must be non-empty")
            return part["text"]
        files.append(_opened(kind, *_READERS[kind](part), in_result))
        return f"<{hashlib.sha256(files[-1].data).hexdigest()[:12]}>"

    def flattened(holder, field, in_result):
        parts = holder.get(field)
        return holder | {field: "\n".join(as_text(x, in_result) for x in parts)} if isinstance(parts, list) else holder

    def block(part):
        if part["type"] in ("image", "document"):
            return {"type": "text", "text": as_text(part, False)}
        return flattened(part, "content", True) if part["type"] == "tool_result" else part

    def message(each):
        if each.get("role") == "tool":
            only_text = isinstance(each["content"], str) or all(x["type"] == "text" for x in each["content"])
            require(only_text, "files", "Image URLs are only allowed for messages with role 'user'")
        if each.get("role") != "user":
            return flattened(each, "output", True)
        if kind in ("anthropic", "bedrock") and isinstance(each["content"], list):
            return each | {"content": [block(part) for part in each["content"]]}
        return flattened(each, "content", False)

    plain = body | {name: [message(each) for each in body[name]]}
    if files:
        _check_together(kind, files, len(json.dumps(body)))
    return plain, files


def _from_source(part):
    source = part["source"]
    allowed = (PDF,) if part["type"] == "document" else _PICTURES
    require(source["type"] == "base64" and source["media_type"] in allowed, "files", f"media_type should be {allowed}")
    too_large = part["type"] == "image" and len(source["data"]) > 5 * 2**20
    require(not too_large, "files", "image exceeds 5 MB maximum")
    return source["media_type"], source["data"]


def _from_input(part):
    if part["type"] == "input_image":
        return _from_url(part["image_url"], _PICTURES)
    require(part["type"] == "input_file", "files", f"Invalid value: {part['type']!r}")
    require(part.get("filename", "").endswith(".pdf"), "files", "The file type you uploaded is not supported")
    return _from_url(part["file_data"], (PDF,))


def _from_chat(part):
    """llama.cpp takes no `file` part, and decodes no WebP."""
    require(part["type"] == "image_url", "files", "unsupported content[].type")
    return _from_url(part["image_url"]["url"], _PICTURES[:3])


def _from_url(url, allowed):
    found = re.fullmatch(r"data:([^;]+);base64,(.+)", url)
    require(found and found[1] in allowed, "files", f"Expected a base64-encoded data URL of a type in {allowed}")
    return found[1], found[2]


_READERS = {"anthropic": _from_source, "bedrock": _from_source, "openai": _from_input, "compatible": _from_chat}


def _opened(kind, media_type, encoded, in_result):
    import pypdf
    from PIL import Image

    data = base64.b64decode(encoded, validate=True)
    try:
        opened = pypdf.PdfReader(io.BytesIO(data)) if media_type == PDF else Image.open(io.BytesIO(data))
        pages = (0 if opened.is_encrypted else len(opened.pages)) if media_type == PDF else opened.load() and 0
    except (OSError, pypdf.errors.PyPdfError):
        require(False, "files", "Could not process the file")
    if media_type == PDF:
        require(pages, "files", "The PDF specified is password protected")
        return SentFile(media_type, data, in_result, pages=pages)
    require(Image.MIME[opened.format] == media_type, "files", f"Image does not match the media type {media_type}")
    require(not getattr(opened, "is_animated", False) or kind != "openai", "files", "Animated GIFs are not supported")
    return SentFile(media_type, data, in_result, opened.size)


def _check_together(kind, files, size):
    require(size <= _LARGEST_REQUEST[kind], "files", "Request exceeds the maximum allowed number of bytes")
    require(sum(each.pages for each in files) <= 100, "files", "A maximum of 100 PDF pages may be provided")
    if kind in ("anthropic", "bedrock"):
        edges = [max(each.size) for each in files if each.size]
        require(len(edges) <= 100, "files", "too much media: more than 100 images")
        longest = 2000 if len(edges) > 20 else 8000
        require(max(edges, default=0) <= longest, "files", f"image dimensions exceed max allowed size: {longest}")
