"""Builds Block Kit within its limits. Text from a model, a tool or a person only ever becomes `plain_text`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onceward.base.serialization import as_json, as_text
from onceward.base.units import visible

Path = tuple[str, ...]

_CUT = "… [cut]"
_MIN_SHARE = 200

Block = dict[str, Any]

SECTION = 3000


@dataclass(frozen=True)
class SlackMessage:
    summary: str
    """For notifications."""
    blocks: Sequence[Block]
    link: Block | None = None
    """To the console or the command line. It comes last."""

    def arguments(self) -> dict[str, Any]:
        blocks = [*self.blocks, *([self.link] if self.link else [])]
        return {"text": escape(fit(self.summary, 300)), "blocks": blocks, "parse": "none"}

    def bare(self) -> "SlackMessage":
        """The fallback if Slack refuses the blocks. It has no buttons: nobody should approve what they did not see."""
        return SlackMessage(self.summary, [paragraph(f"{self.summary}\nSlack refused the details.", 400)], self.link)


def note(text: str) -> SlackMessage:
    return SlackMessage(text, [paragraph(text)])


def plain(text: str, limit: int) -> Block:
    return {"type": "plain_text", "text": fit(text if text.strip() else "(empty)", limit), "emoji": False}


def header(text: str) -> Block:
    return {"type": "header", "text": plain(text, 150)}


def paragraph(text: str, limit: int = SECTION) -> Block:
    return {"type": "section", "text": plain(text, limit)}


def sections_of(value: Any, sections: int = 1) -> list[Block]:
    """Text or JSON, over several sections if need be."""
    room = sections * SECTION
    text, blocks = visible(outline(value, room)[: room + 1]), list[Block]()
    while len(blocks) < sections - 1 and (head := fit(text, SECTION)) != text:
        kept = head.rindex("…")
        end = head.rfind("\n", kept // 2, kept) + 1 or kept
        blocks.append(paragraph(text[:end]))
        text = text[end:]
    return [*blocks, paragraph(text)]


def context(*parts: str | Block) -> Block:
    return {"type": "context", "elements": [plain(each, 500) if isinstance(each, str) else each for each in parts]}


def markup(text: str) -> Block:
    """A text object in Slack's markup. Use it only for Onceward's own words."""
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def date(moment: datetime) -> str:
    """Markup that Slack shows in the reader's time zone."""
    return f"<!date^{int(moment.timestamp())}^{{date_short_pretty}} at {{time}}|{moment:%Y-%m-%d %H:%M} UTC>"


def button(words: str, action: str, value: str, style: str | None = None) -> Block:
    element = {"type": "button", "text": plain(words, 75), "action_id": action, "value": value}
    return element | {"style": style} if style else element


def details_link(public_url: str | None, path: str, *commands: str) -> Block:
    """A link to the console if it has an address, or else the commands for the command line."""
    if public_url:
        return context(markup(f"<{escape(public_url)}{path}|Open in the console>"))
    return context(markup("  ·  ".join(f"`onceward {command}`" for command in commands)))


def fit(text: str, limit: int) -> str:
    """Make text visible and cut it to `limit`, even if Slack counts an emoji as two. A cut is marked."""
    units = visible(text[: 2 * limit + 1]).encode("utf-16-le")
    if len(units) <= 2 * limit:
        return units.decode("utf-16-le")
    return units[: 2 * (limit - len(_CUT))].decode("utf-16-le", "ignore") + _CUT


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_typed(text: str, bot: str | None) -> str:
    """A message as its author saw it, without the mention of the bot."""
    text = re.sub(rf"<@{bot}(\|[^<>]*)?>[:,]? ?", "", text) if bot else re.sub(r"^\s*<@\w+>", "", text)
    text = re.sub(r"<((?:https?|mailto):[^<>|]*)(?:\|([^<>]*))?>", _unlinked, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything in `value` that is not itself an object with members."""
    if isinstance(value, dict) and value:
        for key, member in value.items():
            yield from leaves(member, (*path, key))
    else:
        yield path, value


def label(path: Path) -> str:
    return fit(".".join(path).replace("\n", "\\n"), 150).strip() or '""'


def outline(value: Any, limit: int) -> str:
    """A line for each member. No value can pass for another's line, or crowd the others out."""
    members = [(path, _value_text(leaf)) for path, leaf in leaves(value)]
    roomy = sum(len(text) for _, text in members) <= limit // 2
    share = limit if roomy else max(limit // len(members) - 50, _MIN_SHARE)
    return "\n".join(
        f"{label(path)}: " + fit(text[: 2 * share].replace("\n", "\n    ↳ "), share) if path else text
        for path, text in members[:limit]
    )


def _value_text(value: Any) -> str:
    """A value as text. A table gets a line for each row, since Slack has no columns for plain text."""
    if not (value and isinstance(value, list) and all(isinstance(row, dict) and row for row in value)):
        return as_text(value)
    return "".join("\n" + " | ".join(f"{_cell(name)}: {_cell(x)}" for name, x in row.items()) for row in value)


def _cell(value: Any) -> str:
    """A cell's text, quoted if it could pass for another cell or row."""
    return as_json(value) if re.search(r"[|\n]", text := as_text(value)) else text


def _unlinked(found: re.Match[str]) -> str:
    address, words = found[1], found[2]
    if not words:
        return address
    # Slack makes a link of whatever looks like a host name or an address.
    return words if address.partition(":")[2].removeprefix("//") == words else f"{words} ({address})"
