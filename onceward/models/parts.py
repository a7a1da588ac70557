"""Pictures and PDFs as each API's content parts. Each follows the line that names it."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from onceward.definitions.messages import Attachment

_PDF = "application/pdf"


def messages_parts(files: Sequence[Attachment]) -> Iterator[dict[str, Any]]:
    for file in files:
        source = {"type": "base64", "media_type": file.media_type, "data": _base64(file)}
        yield {"type": "text", "text": file.note}
        yield {"type": "document" if file.media_type == _PDF else "image", "source": source}


def responses_parts(files: Sequence[Attachment]) -> Iterator[dict[str, Any]]:
    for file in files:
        yield {"type": "input_text", "text": file.note}
        if file.media_type == _PDF:
            # OpenAI goes by the name, whatever the content.
            name = file.path.rpartition("/")[2].removesuffix(".pdf") + ".pdf"
            yield {"type": "input_file", "filename": name, "file_data": _data_url(file)}
        else:
            yield {"type": "input_image", "image_url": _data_url(file), "detail": "auto"}


def chat_parts(files: Sequence[Attachment]) -> Iterator[dict[str, Any]]:
    for file in files:
        yield {"type": "text", "text": file.note}
        yield {"type": "image_url", "image_url": {"url": _data_url(file)}}


def _data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{_base64(file)}"


def _base64(file: Attachment) -> str:
    return base64.b64encode(file.read()).decode()
