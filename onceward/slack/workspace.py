"""An app's Slack workspace: its client, its threads, and what may be shown in them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from onceward.app.application import Application
from onceward.app.notifications import KeyValueStore, Notification, Notifier
from onceward.app.settings import setting
from onceward.app.snapshot import RunSnapshot
from onceward.app.views import RunSummary
from onceward.base.errors import ConfigurationError, NotFoundError, TryLater
from onceward.base.extras import require_extra
from onceward.slack.client import Destination, MessageTracker, RefusedError, SlackClient
from onceward.slack.config import Slack

if TYPE_CHECKING:
    from onceward.app.doctor import Check

_THREAD, _OPENER = "slack.thread", "slack.opener"
_OWN_THREAD, _OWNER = "slack.own-thread", "slack.owner"


class Workspace:
    """An app's link to Slack. Creating it subscribes to the app's notifications, which are passed to `deliver`."""

    def __init__(self, app: Application, slack: Slack, deliver: Callable[["Workspace", Notification], None]) -> None:
        if not isinstance(slack, Slack):
            raise ConfigurationError("Onceward(slack=) takes onceward.slack.Slack(channel=..., users=...).")
        require_extra("slack_sdk", "slack", "Onceward(slack=)")
        self.app = app
        self.slack = slack
        self.tenant = slack.tenant
        self.store = KeyValueStore(app._services, slack.tenant)
        self.public_url = app._services.settings.public_url
        try:
            self.agent = None if slack.agent is None else app._agent(slack.agent)
        except NotFoundError as error:
            raise ConfigurationError(f"Slack's mentions cannot be answered. {error}") from None
        try:
            self.threaded = {name for each in slack.threads for name in app._agent(each).names}
        except NotFoundError as error:
            raise ConfigurationError(f"Slack(threads=) is wrong. {error}") from None
        self.client = SlackClient(slack.base_url)
        self.notifier = Notifier(
            app._services, "slack", slack.tenant, deliver=partial(deliver, self), follows=self._may_have_thread
        )

    def check(self) -> "Iterator[Check]":
        """Check the settings and channels for `onceward doctor`. Nothing is posted."""
        from onceward.app.doctor import Check

        if setting("SLACK_SIGNING_SECRET") is None:
            yield Check("failed", "There is no signing secret.", "Set SLACK_SIGNING_SECRET, from 'Basic Information'.")
        for channel in dict.fromkeys((self.slack.channel, *self.slack.channels.values())):
            try:
                self.client.call("conversations.history", channel=channel, limit=1)
            except TryLater as error:
                fix = "Check SLACK_BOT_TOKEN, from 'OAuth & Permissions', and the network."
                yield Check("failed", f"{error}.", fix)
                return
            except RefusedError as error:
                fix = "Check the channel's id, and invite the bot to it."
                if error.code == "missing_scope":
                    fix = "Install the app again from its manifest."
                yield Check("failed", f"{error}.", fix, channel)
            else:
                yield Check("ok", "The bot is in this channel.", part=channel)

    def tracker(self, run_id: str) -> MessageTracker:
        return MessageTracker(self.client, self.store, run_id)

    def snapshot(self, run_id: str) -> RunSnapshot:
        return self.app.run(run_id, tenant=self.tenant).snapshot()

    def send_ephemeral(self, user: str, destination: Destination, text: str, *, once: str | None = None) -> None:
        """A reply that only `user` sees. It has a queue of its own, so it waits behind no run's messages."""
        self.notifier.enqueue(
            f"slack_{user}", {"about": "whisper", "user": user, "text": text} | vars(destination), once=once
        )

    def record_mention(self, message: str, key: str, thread: Destination) -> None:
        """Record a mention before its run starts. A key alone proves no thread: any caller could choose one like it."""
        self.store.add((_OPENER, message, True), (_THREAD, key, vars(thread)))

    def tried_to_start(self, message: str) -> bool:
        return bool(self.store.get(_OPENER, message))

    def record_run_thread(self, run_id: str, thread: Destination) -> None:
        """Record the thread that was opened for a run, in both directions."""
        self.store.add((_OWN_THREAD, run_id, vars(thread)), (_OWNER, vars(thread), run_id), run_id=run_id)

    def owner_of(self, thread: Destination) -> str | None:
        """The id of the run that this thread was opened for."""
        run_id: str | None = self.store.get(_OWNER, vars(thread))
        return run_id

    def thread_of(self, run: RunSummary) -> Destination | None:
        """Where the run, or the run that it descends from, was started by a mention, or had a thread opened."""
        return self._mentioned_in(self._root(run)) or self._thread(_OWN_THREAD, run.root)

    def is_private(self, run: RunSummary) -> bool:
        """Whether the run is private. Call this after reading: a run turns private before it has private data."""
        return self.snapshot(run.id).private_to() is not None

    def may_show_in_thread(self, run: RunSummary) -> bool:
        """A private run's content is shown only in the thread where its owner started it."""
        if (owner := self.snapshot(run.id).private_to()) is None:
            return True
        root = self._root(run)
        return self._mentioned_in(root) is not None and root.actor == owner

    def _may_have_thread(self, agent: str, has_key: bool) -> bool:
        return agent in self.threaded or (has_key and self._answers_mentions(agent))

    def _answers_mentions(self, agent: str) -> bool:
        return self.agent is not None and agent in self.agent.names

    def _root(self, run: RunSummary) -> RunSummary:
        return run if run.root == run.id else self.snapshot(run.root).summary()

    def _mentioned_in(self, root: RunSummary) -> Destination | None:
        """The thread of the mention that started a run. A fork and an erased run have no key, and so no such thread."""
        return self._thread(_THREAD, root.key) if root.key and self._answers_mentions(root.agent) else None

    def _thread(self, topic: str, key: str) -> Destination | None:
        found = self.store.get(topic, key)
        return Destination(**found) if found else None


def unknown_user_message(user: str) -> str:
    return (
        f"Your Slack account ({user}) is not linked to anyone in Onceward, so nothing was done. "
        "Ask whoever runs it to add you to its Slack users."
    )
