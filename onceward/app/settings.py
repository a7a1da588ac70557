"""`ONCEWARD_*` variables, from the environment or a `.env` file in the working directory."""

import io
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_path
from dotenv import load_dotenv

from onceward.base.errors import ConfigurationError, InvalidInputError
from onceward.base.redaction import keep_configured, keep_secrets_in
from onceward.base.serialization import parse
from onceward.base.units import positive_seconds
from onceward.models.prices import Price

_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")

# The settings that Onceward and the SDKs that it uses define as secrets, and those that can have one inside.
_SECRETS = re.compile(
    r"ANTHROPIC_(API_KEY|AUTH_TOKEN)|OPENAI_(API|ADMIN)_KEY|OLLAMA_API_KEY|ONCEWARD_(MODEL_API_KEY|\w+_(SECRET|TOKEN))"
    r"|ONCEWARD_VAULT_KEY|AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK)|MODAL_TOKEN_SECRET|PGPASSWORD"
    r"|INNGEST_(EVENT_KEY|SIGNING_KEY|SIGNING_KEY_FALLBACK)|SLACK_(BOT_TOKEN|SIGNING_SECRET)|SENTRY_DSN"
)
_WITH_SECRETS = re.compile(r"(ONCEWARD|ANTHROPIC|OPENAI|INNGEST|OTEL)_\w*(URL|ENDPOINT|HEADERS)|SENTRY_DSN")


def load_env_file() -> None:
    """Load `.env` into the environment, where the SDKs look too. A variable that is already set wins."""
    path = Path(".env")
    if not path.is_file():
        return
    # PowerShell's `>` writes UTF-16. Keys look like noise, so no text is refused for that.
    text = from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()
    if text is None or "\0" in str(text):
        raise ConfigurationError(f"{path.absolute()} is not UTF-8 text. Save it as UTF-8.")
    load_dotenv(stream=io.StringIO(str(text), newline=None))


def setting(name: str) -> str | None:
    """Read a variable, or None if it is empty. A secret in it is masked from now on."""
    if not (value := os.environ.get(name, "").strip()):
        return None
    if _SECRETS.fullmatch(name):
        keep_configured(value, *value.split(","))
    if _WITH_SECRETS.fullmatch(name):
        keep_secrets_in(value)
    return value


def switch(name: str, default: bool) -> bool:
    value = (setting(name) or str(default)).lower()
    if value not in _TRUE + _FALSE:
        raise ConfigurationError(f"{name} is {value!r}. Use true or false.")
    return value in _TRUE


def duration(name: str, default: float) -> float:
    return positive_seconds(setting(name) or default, name)


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str
    blobs: str
    model: str | None
    prices: Mapping[str, Price]
    public_url: str | None
    """Where people reach the console, for links in messages."""

    @classmethod
    def load(
        cls, home: str | Path | None, database_url: str | None, blobs: str | Path | None, prices: Mapping[str, Price]
    ) -> "Settings":
        """Read the settings. Arguments win over variables."""
        load_env_file()
        for name in list(os.environ):  # A tool may quote a secret before the part that uses it has read it.
            setting(name)
        keep_secrets_in(database_url or "")
        home = Path(home or setting("ONCEWARD_HOME") or ".onceward").expanduser().absolute()
        return cls(
            home=home,
            database_url=database_url or setting("ONCEWARD_DATABASE_URL") or sqlite_url(home / "ledger.db"),
            blobs=str(blobs or setting("ONCEWARD_BLOBS") or home / "blobs"),
            model=setting("ONCEWARD_MODEL"),
            prices=_prices(prices),
            public_url=(setting("ONCEWARD_PUBLIC_URL") or "").rstrip("/") or None,
        )


def sqlite_url(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def _prices(given: Mapping[str, Price]) -> dict[str, Price]:
    example = '{"ollama:qwen3": {"input": 0, "output": 0}}'
    try:
        prices = {name: Price(**each) for name, each in parse(setting("ONCEWARD_PRICES") or "{}").items()}
    except (InvalidInputError, TypeError, AttributeError):
        raise ConfigurationError(f"ONCEWARD_PRICES must be JSON in dollars per million tokens: {example}") from None
    if not all(isinstance(each, Price) for each in given.values()):
        raise ConfigurationError("Onceward(prices=) maps a model's name to Price(input=..., output=...).")
    return prices | dict(given)
