"""The one line by which people know a run or a call."""

import inspect
import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from onceward.base.errors import ConfigurationError, InvalidInputError
from onceward.base.redaction import redact
from onceward.base.serialization import as_json, clip

Title = Callable[[Any], str | None]
"""A quick function of a call's arguments or of a run's input. None asks for the default."""

MAX_TITLE = 120
_VALUES_NAMED = 4

logger = logging.getLogger("onceward")


def check_title(who: str, title: Title | None, of: str) -> None:
    if title is None:
        return
    try:
        inspect.signature(title).bind(None)
    except ValueError:  # A built-in, such as `str`, which does not tell its parameters.
        return
    except TypeError:
        pass
    else:
        if not inspect.iscoroutinefunction(title):
            return
    raise ConfigurationError(f"{who} needs title= to be a plain function of one value, as in `lambda {of}: ...`.")


def make_title(name: str, title: Title | None, load: Callable[[Any], Any], value: Any) -> str | None:
    """Compute the title to record. It is only for display, so no fault in it stops a run or a call."""
    if title is None:
        return None
    try:
        text = title(load(value))
        return None if text is None else _one_line(redact(str(text), 2000)) or None
    except InvalidInputError:  # The call itself will say what is wrong with its arguments.
        return None
    except (Exception, SystemExit) as error:
        logger.warning("The title of %s raised %s, so the default is shown.", name, type(error).__name__)
        return None


def default_call_title(tool: str, args: Any) -> str:
    """`erp.post_bill` with its first few values, as "Post bill: ACME, 17"."""
    values = _first_values(args)
    return _one_line(f"{_in_words(tool)}: {values}" if values else _in_words(tool))


def default_run_title(agent: str, input: Any) -> str:
    """The start of a task in words, or else the agent's name with the first few values."""
    if isinstance(input, str) and input.strip() and input.lstrip()[0] not in "{[":
        return _one_line(input)
    return default_call_title(agent, None if isinstance(input, str) else input)


def _in_words(name: str) -> str:
    words = re.sub("[_-]+", " ", name.rpartition(".")[2]).strip() or name
    return words[:1].upper() + words[1:]


def _one_line(text: str) -> str:
    return clip(" ".join(text[:2000].replace("\0", " ").split()), MAX_TITLE)


def _first_values(value: Any) -> str:
    return ", ".join(clip(each, 60) for each in islice(_values(value), _VALUES_NAMED))


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value not in (None, "") and not isinstance(value, bool):
        yield value if isinstance(value, str) else as_json(value)
