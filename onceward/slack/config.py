"""The settings of a Slack workspace."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from onceward.app.settings import load_env_file, setting
from onceward.base.errors import ConfigurationError, InvalidInputError
from onceward.base.names import DEFAULT_TENANT, check_actor, check_tenant

CHANNEL_ID = "[CGD][A-Z0-9]{1,30}"
USER_ID = "[UW][A-Z0-9]{1,30}"


@dataclass(frozen=True, kw_only=True)
class Slack:
    """One Slack workspace, for one tenant. Its credentials are SLACK_BOT_TOKEN and SLACK_SIGNING_SECRET.

    Args:
        channel: The id of the channel for whatever waits for a person.
        users: Slack user ids to actors, or `fn(user_id)` returning the actor or None. Nobody else can act.
        channels: Names of roles or agents to the ids of channels of their own. A role wins over an agent.
        agent: The name of the agent that a mention starts.
        threads: Names of agents whose runs each open a thread, however they were started. Replies there steer.
        tenant: No other tenant's runs are shown in the workspace, or can be reached from it.
        base_url: Where Slack's Web API is. Overrides ONCEWARD_SLACK_BASE_URL.
    """

    channel: str
    users: Mapping[str, str] | Callable[[str], str | None]
    channels: Mapping[str, str] = field(default_factory=dict)
    agent: str | None = None
    threads: Collection[str] = ()
    tenant: str = DEFAULT_TENANT
    base_url: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.channels, Mapping) or not (isinstance(self.users, Mapping) or callable(self.users)):
            raise ConfigurationError(
                "Slack takes channels={'finance': 'C0123'}, and users={'U0123': 'ana'} or a function."
            )
        if not isinstance(self.agent, str | None):
            raise ConfigurationError("Slack(agent=) takes the agent's name.")
        if isinstance(self.threads, str) or not all(isinstance(each, str) for each in self.threads):
            raise ConfigurationError("Slack(threads=) takes a list of agents' names.")
        for channel in (self.channel, *self.channels.values()):
            _check_id(channel, CHANNEL_ID, "channel id, such as C0123ABCD. It is at the foot of the channel's details")
        try:
            check_tenant(self.tenant)
            for user, actor in self.users.items() if isinstance(self.users, Mapping) else ():
                _check_id(user, USER_ID, "user id, such as U0123ABCD. Use 'Copy member ID' in the person's profile")
                check_actor(actor)
        except InvalidInputError as error:
            raise ConfigurationError(str(error)) from None

    @classmethod
    def from_env(cls, *, threads: Collection[str] = ()) -> "Slack | None":
        """Read ONCEWARD_SLACK_CHANNEL, ONCEWARD_SLACK_USERS and ONCEWARD_SLACK_AGENT. None if no channel is set."""
        load_env_file()
        if (channel := setting("ONCEWARD_SLACK_CHANNEL")) is None:
            return None
        users = {}
        for pair in filter(str.strip, (setting("ONCEWARD_SLACK_USERS") or "").split(",")):
            user, is_pair, actor = map(str.strip, pair.partition("="))
            if not is_pair or user in users:
                raise ConfigurationError(
                    f"ONCEWARD_SLACK_USERS has {pair.strip()!r}. Name each user once: U0123=ana,U0456=bo."
                )
            users[user] = actor
        return cls(channel=channel, users=users, agent=setting("ONCEWARD_SLACK_AGENT"), threads=threads)


def channel_for(slack: Slack, *names: str) -> str:
    """The channel of the first of these roles or agents that has one, or else the default channel."""
    return next((slack.channels[name] for name in names if name in slack.channels), slack.channel)


def actor_of(slack: Slack, user: str) -> str | None:
    actor = slack.users.get(user) if isinstance(slack.users, Mapping) else slack.users(user)
    try:
        return None if actor is None else check_actor(actor)
    except InvalidInputError as error:
        raise ConfigurationError(f"Slack(users=) must return an actor or None. {error}") from None


def users_among(slack: Slack, actors: Collection[str]) -> list[str]:
    """The Slack user ids of these actors. It is empty if `users` is a function, which cannot be inverted."""
    return [user for user, actor in slack.users.items() if actor in actors] if isinstance(slack.users, Mapping) else []


def _check_id(value: object, pattern: str, what: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ConfigurationError(f"{value!r:.80} is not a Slack {what}.")
