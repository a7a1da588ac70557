"""Which files a model can look at."""

import mimetypes
from collections.abc import Callable
from importlib.util import find_spec
from typing import IO


def visible_type(path: str, open_file: Callable[[], IO[bytes]]) -> str | None:
    """The media type of a picture or a PDF, by its content.

    Without the `images` extra nothing can be shown, and the name only tells whether to say so.
    """
    if find_spec("filetype") is None:
        found = mimetypes.guess_type(path)[0] or ""
    else:
        import filetype

        with open_file() as content:
            head = content.read(8192)
        found = filetype.guess_mime(head) or ""
        # Some signatures are as short as "BM", with which a table may begin. No picture is all text.
        if found.startswith("image/") and b"\0" not in head:
            return None
    return found if found == "application/pdf" or (found.startswith("image/") and "svg" not in found) else None
