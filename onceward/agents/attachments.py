"""Puts pictures and PDFs before language models: made ready once, within every provider's limits.

A file is opened only here, when such a model is about to be asked. So plans and workflows pay nothing for theirs.
"""

import asyncio
import base64
import inspect
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from onceward.agents import decoding
from onceward.agents.decoding import PDF, Decoded, Job
from onceward.agents.model_call import NoReply
from onceward.agents.runtime import AgentHop
from onceward.base.errors import LedgerError
from onceward.base.media_types import visible_type
from onceward.base.redaction import redact, scrub
from onceward.base.serialization import clip
from onceward.base.threads import time_for_work
from onceward.base.units import spoken_size
from onceward.definitions.messages import Attachment, Model, ModelError, Reply, Turn
from onceward.ledger.blobs import Blobs, read_manifest, save_changes
from onceward.models.base import HistoryError, MalformedCallError
from onceward.models.function import FunctionModel
from onceward.state import facts as f
from onceward.state.conversation import Conversation
from onceward.state.run import MAX_PICTURES, MAX_SHOWN_BYTES
from onceward.worker.task import Task

MAX_AT_ONCE = 20
"""More files than this in one message are a batch for tools to work through, and none of them is opened."""
LARGEST_FILE = 64 * 2**20
SECONDS_EACH = 30
_SECONDS = 120
_NEEDS_EXTRA = "the application lacks an extra (pip install 'onceward[images]')"
# Local servers say with the status 500 that they take no pictures.
_PICTURE_ERROR = re.compile(r"image input|image_url|(load|process|decode) (the )?image|multi-?modal model", re.I)

logger = logging.getLogger("onceward")


@dataclass
class _Room:
    """The allowance for files: half a window, so that a compaction always has space for those not yet seen."""

    tokens: int
    pictures: int = MAX_PICTURES
    size: int = MAX_SHOWN_BYTES

    def divided(self, parts: int) -> "_Room":
        return _Room(self.tokens // parts, self.pictures // parts, self.size // parts)

    def holds(self, file: f.Shown) -> bool:
        return file.tokens <= self.tokens and file.pictures <= self.pictures and file.size <= self.size

    def take(self, file: f.Shown) -> f.Shown:
        self.tokens -= file.tokens
        self.pictures -= file.pictures
        self.size -= file.size
        return file


async def show_new_files(hop: AgentHop, models: Sequence[Model], limit: int) -> f.FilesShown | None:
    """Prepare the files that the model has not been shown, if any. `limit` is the window's, in tokens."""
    if all(isinstance(model, FunctionModel) for model in models):
        return None
    with hop.runtime.conversations.of(hop.row, hop.state) as conversation:
        unshown = dict(conversation.unshown)
    if not unshown:
        return None
    seconds = min(_SECONDS, time_for_work())
    whole = any(model.vision and model.reads_pdfs for model in models)
    preparer = _FilePreparer(hop.ledger.blobs, hop.row.tenant, whole, time.monotonic() + seconds)
    task = Task.of(lambda: preparer.make(unshown, _Room(limit // 2)), seconds + SECONDS_EACH, preparer.interrupted)
    if not await hop.wait_for(task) and task.abandon():
        raise NoReply if hop.cancelled_or_fenced() else LedgerError("The blob store did not answer in time.")
    if task.error:
        raise task.error
    has_changes = "\n" in (hop.state.workspace or "")
    workspace = save_changes(hop.ledger.blobs, hop.row.tenant, hop.state.workspace, {}) if has_changes else None
    return f.FilesShown(shown=task.value, workspace=workspace)


class _FilePreparer:
    def __init__(self, blobs: Blobs, tenant: str, whole: bool, deadline: float) -> None:
        self.interrupted = threading.Event()
        self._blobs = blobs
        self._tenant = tenant
        self._whole = whole
        self._deadline = deadline

    def make(
        self, facts: Mapping[int, f.RunStarted | f.MessageReceived | f.CallSettled], room: _Room
    ) -> tuple[f.Shown, ...]:
        shown: list[f.Shown] = []
        wanted: list[tuple[int, f.Attached, str]] = []
        for seq, fact in facts.items():
            files = self._files_of(fact)
            if len(files) > MAX_AT_ONCE:
                names = clip(", ".join(each.path for each in files[:MAX_AT_ONCE]), 400)
                note = f"[{len(files):,} files are in the workspace, too many to show: {names} and others.]"
                shown.append(f.Shown(path="", note=note, of=seq))
                continue
            for file in files:
                if len(wanted) == MAX_AT_ONCE:
                    shown.append(_left_out(file.path, seq, f"only {MAX_AT_ONCE} files are shown in one turn"))
                elif isinstance(found := self._media_type(file, seq), f.Shown):
                    shown.append(found)
                else:
                    wanted.append((seq, file, found))
        # Pictures first: each takes at most its share, and a long PDF then has all that they left.
        for index, (seq, file, media_type) in enumerate(sorted(wanted, key=lambda each: each[2] == PDF)):
            share = room.divided(len(wanted) - index)
            decoded = self._decode(file, media_type, share) if share.tokens > 0 else {"refusal": "there is no room"}
            if "media_type" in decoded and any(map(self._holds_a_secret, decoded.get("pages", ()))):
                decoded = self._decode(file, media_type, share, whole=False)  # Only text can be masked.
            shown.append(room.take(self._stored(file, seq, decoded)))
        return tuple(shown)

    def _files_of(self, fact: f.RunStarted | f.MessageReceived | f.CallSettled) -> Sequence[f.Attached]:
        if fact.attached or not isinstance(fact, f.RunStarted):
            return fact.attached
        files = read_manifest(self._blobs, self._tenant, fact.workspace).values()
        return [f.Attached(path=each.path, size=each.size, digest=each.digest) for each in files]

    def _media_type(self, file: f.Attached, seq: int) -> str | f.Shown:
        """Return the file's media type, or the note that stands in for a file which is not to be decoded."""
        if file.size > LARGEST_FILE:
            return _left_out(file.path, seq, f"it is larger than {spoken_size(LARGEST_FILE)}")
        if not (media_type := visible_type(file.path, lambda: self._blobs.open(self._tenant, file.digest))):
            return f.Shown(
                path=file.path, note=f"[{file.path} ({spoken_size(file.size)}) is in the workspace.]", of=seq
            )
        if not can_decode():
            logger.warning("A model was not shown a file, because %s.", _NEEDS_EXTRA)
            return _left_out(file.path, seq, _NEEDS_EXTRA)
        return media_type

    def _decode(self, file: f.Attached, media_type: str, room: _Room, *, whole: bool = True) -> Decoded:
        if media_type != PDF and media_type.removeprefix("image/").upper() not in (*decoding.FORMATS, "APNG"):
            return {"refusal": f"it is {media_type}, and would have to be a JPEG or a PNG"}
        seconds = 0 if self.interrupted.is_set() else min(SECONDS_EACH, self._deadline - time.monotonic())
        job = Job(
            media_type=media_type,
            page=file.page,
            whole=whole and self._whole,
            tokens=room.tokens,
            pictures=room.pictures,
            size=room.size,
        )
        return decode_apart(self._blobs.get(self._tenant, file.digest), job, seconds)

    def _stored(self, file: f.Attached, seq: int, decoded: Decoded) -> f.Shown:
        if "refusal" in decoded:
            return _left_out(file.path, seq, decoded["refusal"])
        pages = tuple(
            self._part(file, each, f"[Page {number}]\n{scrub(each['text'], self._tenant)}".strip())
            for number, each in enumerate(decoded.get("pages", ()), file.page)
        )
        remark = f", {decoded['remark']}" if "remark" in decoded else ""
        shown = self._part(file, decoded, f"[Attached: {file.path}{remark}]")
        totals = {name: sum(getattr(each, name) for each in (shown, *pages)) for name in ("size", "pictures", "tokens")}
        totals |= {"pictures": len(pages)} if shown.media_type == PDF else {}
        return shown.model_copy(update={"of": seq, "pages": pages, **totals})

    def _holds_a_secret(self, page: Decoded) -> bool:
        return bool(scrub(text := page.get("text", ""), self._tenant) != text)

    def _part(self, file: f.Attached, decoded: Decoded, note: str) -> f.Shown:
        shown = f.Shown(path=file.path, note=note, tokens=decoded.get("tokens", 0))
        if "media_type" not in decoded or self._holds_a_secret(decoded):
            return shown
        blob, size = file.digest, file.size
        if "data" in decoded:
            data = base64.b64decode(decoded["data"])
            blob, size = self._blobs.put(self._tenant, data), len(data)
        return shown.model_copy(update={"media_type": decoded["media_type"], "blob": blob, "size": size, "pictures": 1})


def can_decode() -> bool:
    return all(map(find_spec, ("filetype", "PIL", "pypdfium2")))


def decode_apart(data: bytes, job: Job, seconds: float) -> Decoded:
    # The decoder's process gets none of the worker's secrets.
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SYSTEMROOT") if name in os.environ}
    try:
        done = subprocess.run(
            [sys.executable, "-P", decoding.__file__, json.dumps(job)],
            input=data,
            capture_output=True,
            timeout=max(seconds, 0),
            env=kept | {"PYTHONPATH": os.pathsep.join(sys.path)},
            check=True,
        )
    except subprocess.TimeoutExpired:
        return {"refusal": "it took too long to open"}
    except subprocess.CalledProcessError as error:
        logger.info("A file could not be decoded: %s", error.stderr.decode(errors="replace").strip()[-200:])
        return {"refusal": "it is damaged, or too large to open"}
    decoded: Decoded = json.loads(done.stdout)
    return decoded


def _left_out(path: str, seq: int, why: str) -> f.Shown:
    return f.Shown(path=path, note=f"[{path} is in the workspace, and is not shown: {why}.]", of=seq)


def carried_files(conversation: Conversation, limit: int, overflows: int) -> tuple[f.Shown, ...]:
    """The files that outlast a compaction: those not yet seen, then the task's, then the latest, as far as they fit."""
    seen, unseen = (
        conversation.shown[: conversation.shown_before_reply],
        conversation.shown[conversation.shown_before_reply :],
    )
    room = _Room(limit // 2).divided(4 ** max(overflows - 1, 0)) if overflows < 3 else _Room(0)
    kept = {id(each) for each in unseen if room.holds(each) and room.take(each)}
    room = room.divided(2)  # The new window must not begin full.
    by_priority = sorted((each for each in reversed(seen) if each.tokens), key=lambda each: each.of != 1)
    kept |= {id(each) for each in by_priority if room.holds(each) and room.take(each)}
    named = kept | {id(each) for each in (*by_priority[: len(kept) + MAX_AT_ONCE], *unseen[-2 * MAX_AT_ONCE :])}
    return tuple(
        each if id(each) in kept or not each.tokens else _left_out(each.path, each.of, "there is no room any more")
        for each in conversation.shown
        if id(each) in named
    )


class Asker:
    """Asks a model for a turn. If it rejects that, asks without the newest pictures, and then without any."""

    def __init__(self, hop: AgentHop) -> None:
        with hop.runtime.conversations.of(hop.row, hop.state) as conversation:
            self._refused = dict(conversation.refused)
        self._learned: dict[str, f.FilesRefused] = {}

    def __call__(self, model: Model, turn: Turn) -> Reply | Awaitable[Reply]:
        learned = self._learned.get(model.name)
        seen = _as_seen_by(model, turn, {*self._refused.get(model.name, ()), *(learned.messages if learned else ())})
        places = [index for index, each in enumerate(seen.messages) if not isinstance(each, Reply) and each.files]
        if not places:
            return model._begin_reply(seen)

        def again(error: ModelError) -> Reply | Awaitable[Reply]:
            if not _may_be_a_picture(error):
                raise error
            # Earlier ones stay if they can, since the model's signed reasoning is bound to them.
            answered = max((index for index, each in enumerate(seen.messages) if isinstance(each, Reply)), default=-1)
            dropped = (*(learned.messages if learned else ()), *([x for x in places if x > answered] or places))
            self._learned[model.name] = f.FilesRefused(model=model.name, messages=dropped, error=redact(str(error)))
            return self(model, turn)

        async def awaited(answer: Awaitable[Reply]) -> Reply:
            try:
                return await answer
            except ModelError as error:
                second = await asyncio.to_thread(again, error)
                return await second if inspect.isawaitable(second) else second

        try:
            answer = model._begin_reply(seen)
        except ModelError as error:
            return again(error)
        return awaited(answer) if inspect.isawaitable(answer) else answer

    def refusals(self, reply: Reply) -> list[f.Fact]:
        """Return the fact that the model rejected pictures, once a reply without them has proved it."""
        return [self._learned[reply.model]] if reply.model in self._learned else []


def _may_be_a_picture(error: ModelError) -> bool:
    if error.kind == "overflow" or isinstance(error, HistoryError | MalformedCallError):
        return False
    return error.kind == "fatal" or bool(_PICTURE_ERROR.search(str(error)))


def _as_seen_by(model: Model, turn: Turn, refused: Collection[int]) -> Turn:
    """Keep only the files that the model takes, and append the notes for the rest to the text."""
    messages = list(turn.messages)
    for index, message in enumerate(messages):
        if isinstance(message, Reply) or not message.files:
            continue
        sees = model.vision and index not in refused
        parts = [part for file in message.files for part in _parts(file, sees, model.reads_pdfs)]
        text = "\n".join(filter(None, [message.text, *(each.note for each in parts if not each.media_type)]))
        messages[index] = replace(message, text=text, files=tuple(each for each in parts if each.media_type))
    return replace(turn, messages=tuple(messages))


def _parts(file: Attachment, sees: bool, reads_pdfs: bool) -> Iterator[Attachment]:
    if file.pages and not (file.media_type and sees and reads_pdfs):
        yield Attachment(file.path, file.note)
        for page in file.pages:
            if page.media_type and sees:
                yield replace(page, note=f"[{file.path}] {page.note}")
            elif page.media_type or "\n" not in page.note:
                yield Attachment(file.path, f"{page.note}\n[It is a picture, which you cannot be shown.]")
            else:
                yield page
    elif file.media_type and not sees:
        yield Attachment(file.path, f"[{file.path} is a picture in the workspace, which you cannot be shown.]")
    else:
        yield file
