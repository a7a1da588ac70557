"""What hosted models share: their options, the streamed call and its errors."""

import asyncio
import concurrent.futures
import json
import math
import os
import re
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from onceward.base.errors import ConfigurationError
from onceward.base.extras import import_extra, require_extra
from onceward.base.redaction import explain, keep_configured, keep_secrets_in, redact
from onceward.base.units import Duration, positive_seconds
from onceward.definitions.messages import Model, ModelError, Reply, Turn, Usage
from onceward.models.history import Json, Prompt
from onceward.models.pool import ClientPool, provider_loop
from onceward.models.prices import highest_cost, listed_cost, listed_window

_QUOTA = re.compile(
    r"insufficient_quota|billing_error|billing_hard_limit|billing_not_active|spend_limit|servicequotaexceeded"
    r"|credit balance|usage limits?\b"
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) (is )?too long"
    r"|maximum (context|model) length|context length is only|token count.{0,20} exceeds the maximum"
    r"|(exceed(s|ed)?|longer than) (the )?(available |max |model's )?context (size|window|limit|length)"
)
_HISTORY = re.compile(
    r"encrypted.content.{0,200}(verified|decrypted)|invalid_encrypted_content|signature.{0,8}thinking|thought.signature"
    r"|thinking.{0,60}cannot be modified|container.{0,60}(expired|not found|is required)"
)
_POLICY = re.compile(r"invalid_prompt|content_filter|_policy\b|policy_violation")
_KEY = re.compile(r"authentication_error|invalid_api_key")
_INVALID = re.compile(r"invalid_|validationexception|badrequest|permission_error|not_found|_mismatch")
_TRANSIENT_STATUSES = (408, 409, 424, 425, 429, 499)

_RESERVED_OPTIONS = {"model", "messages", "input", "system", "instructions", "stream", "store", "previous_response_id"}
_SETTINGS = ("ANTHROPIC_", "AWS_", "OPENAI_", "OLLAMA_", "ONCEWARD_MODEL_")
_INTERRUPT_POLL_SECONDS = 0.05


class RejectedError(ModelError):
    """The provider calls the request invalid. The cause may be in the conversation, which a compaction replaces."""


class HistoryError(RejectedError):
    """The cause is known to be in the conversation, such as reasoning whose signature no longer holds."""


class MalformedCallError(ModelError):
    """The provider withheld a reply because it could not parse a call in it."""

    def __init__(self, message: str, usage: Usage) -> None:
        super().__init__(message, "transient")
        self.usage = usage


class ProviderError(Exception):
    """An error as the provider sent it. One inside a stream has the status 200."""

    def __init__(self, body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.status = status
        self.headers = headers or {}
        if isinstance(body, list) and body:  # As Gemini sends it.
            body = body[0]
        while isinstance(body, dict) and body.get("error"):
            body = body["error"]
        fields = body if isinstance(body, dict) else {"message": body}
        details = fields.get("details")
        cause = details.get("error_code") if isinstance(details, dict) else None
        labels = [fields.get("type"), fields.get("code"), cause, self.headers.get("x-amzn-errortype")]
        self.labels = " ".join(str(each) for each in labels if each).lower()
        self.text = str(fields.get("message") or fields.get("Message") or fields.get("detail") or self.labels)

    @property
    def refused(self) -> bool:
        """A content filter turned the request down."""
        return bool(_POLICY.search(self.labels))

    def redacted(self, key: str | None) -> str:
        return redact(self.text.replace(key, "[redacted]") if key else self.text, 600).strip().rstrip(".")

    def classify(self, model: str, key: str | None, key_remedy: str) -> ModelError:
        status, everything = self.status, f"{self.labels} {self.text}".lower()
        detail = ": ".join(filter(None, ["" if status == 200 else f"HTTP {status}", self.redacted(key)])) or "no reason"
        if status == 401 or _KEY.search(self.labels):
            # Without the provider's words, which tend to quote part of the key.
            return ModelError(f"{model} did not accept the key. {key_remedy}")
        if status == 402 or _QUOTA.search(self.labels if status == 429 else everything):
            return ModelError(f"{model} has no quota left ({detail}). Add credit, or raise the account's spend limit.")
        # One request that exceeds a whole minute's allowance of tokens never gets through by waiting.
        if status == 413 or _OVERFLOW.search(everything) or "request too large for" in everything:
            return ModelError(f"The conversation is too long for {model} ({detail}).", "overflow")
        # Whatever the status: some gateways pass these on as a 429 or a 502.
        if _HISTORY.search(everything):
            return HistoryError(f"{model} no longer accepts an earlier part of the conversation ({detail}).")
        if status >= 500 or status in _TRANSIENT_STATUSES or (status == 200 and not _INVALID.search(self.labels)):
            return ModelError(f"{model} cannot answer now ({detail}).", "transient", retry_after=self.retry_after)
        if status == 403:
            return ModelError(f"{model} denied access ({detail}). Check that the account may use it. {key_remedy}")
        if status == 404 or "model identifier is invalid" in everything:
            return ModelError(f"{model} was not found ({detail}). Check the model's name and the base URL.")
        remedy = "Check the model's options, its context_window and the tools' schemas."
        return RejectedError(f"{model} rejected the request ({detail}). {remedy}")

    @property
    def retry_after(self) -> float | None:
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            with suppress(ValueError):
                if 0 <= (seconds := float(self.headers.get(header, "")) * unit) < math.inf:
                    return seconds
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(self.headers.get("retry-after", "")):
                return max(0.0, mktime_tz(date) - time.time())
        # An error inside a stream has no headers of its own.
        if hint := re.search(r"try again in (\d+(?:\.\d+)?)(ms|s)\b", self.text):
            return float(hint[1]) / (1000 if hint[2] == "ms" else 1)
        return None


class HostedModel(Model):
    """A model on a provider's server.

    Args:
        id: The provider's name for the model.
        base_url: Where the server is. Default: the provider's own variable, or its public address.
        api_key: Default: the provider's own variable.
        max_output_tokens: The most that one reply may take, reasoning included.
        context_window: In tokens. Default: what is known of the model.
        timeout: For one reply.
        vision: Whether it is sent pictures. Default: yes, unless ONCEWARD_MODEL_VISION is false.
        options: Further fields of the request, such as `thinking`. None removes a field, `tools` adds to the
            agent's, and `extra_headers` are sent as headers.
    """

    _prefix: str
    _package: str
    _path: str
    _key_remedy: str
    _vendor: str | None = None
    """The provider's name in genai-prices."""
    _fallback_window = 200_000

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        timeout: Duration = 600.0,
        vision: bool | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(id, str) or not id.strip():
            raise ConfigurationError(f"{type(self).__name__} needs the provider's name for a model, not {id!r}.")
        self.id = id
        self.name = f"{self._prefix}:{id}"
        for what, count in (("max_output_tokens", max_output_tokens), ("context_window", context_window)):
            if count is not None and (not isinstance(count, int) or count < 1):
                raise ConfigurationError(f"{self.name} has {what}={count!r}. Give a whole number above 0.")
        self._options = dict(options or {})
        if taken := sorted(_RESERVED_OPTIONS.intersection(self._options)):
            raise ConfigurationError(f"{self.name} sets {', '.join(taken)} itself. Remove that from options=.")
        self.timeout = positive_seconds(timeout, f"The timeout of {self.name}")
        self.max_output_tokens = max_output_tokens
        self._vision = vision
        self._headers = self._options.pop("extra_headers", None) or {}
        self._base_url = base_url
        self._api_key = api_key and api_key.strip()
        keep_configured(api_key)
        keep_secrets_in(" ".join(map(str, [base_url or "", *self._headers.values()])))
        self._window = context_window
        self._pool: tuple[object, ClientPool] | None = None

    @property
    def context_window(self) -> int:
        return self._window or self._default_window()

    @context_window.setter
    def context_window(self, tokens: int) -> None:
        self._window = tokens

    @property
    def vision(self) -> bool:
        is_off = os.environ.get("ONCEWARD_MODEL_VISION", "").strip().lower() in ("0", "false", "no", "off")
        return not is_off if self._vision is None else self._vision

    @vision.setter
    def vision(self, sees: bool) -> None:
        self._vision = sees

    def reply(self, turn: Turn) -> Reply:
        call = self._submit(self._body(turn), turn)
        try:
            while concurrent.futures.wait([call], _INTERRUPT_POLL_SECONDS).not_done:
                self._check_interrupted(turn)
            return call.result()
        finally:
            call.cancel()  # Closes the connection, so that the provider stops generating and charging.

    def _begin_reply(self, turn: Turn) -> Reply | Awaitable[Reply]:
        if getattr(self.reply, "__func__", None) is not HostedModel.reply:
            return self.reply(turn)
        body = self._body(turn)  # Built on this thread, since a long conversation would block the loop.

        async def wait() -> Reply:
            return await asyncio.wrap_future(self._submit(body, turn))

        return wait()

    def cost(self, usage: Usage) -> float | None:
        return listed_cost(self._vendor, self.id, usage) if self._vendor else None

    def _highest_cost(self, usage: Usage) -> float | None:
        return highest_cost(self._vendor, self.id, usage) if self._vendor else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @abstractmethod
    def _make_client(self, sdk: Any, **common: Any) -> Any:
        """A new async client."""

    @abstractmethod
    def _request(self, history: Prompt) -> Json:
        """The body, before the options are laid over it."""

    @abstractmethod
    async def _read(self, events: AsyncIterator[Json], body: Json, on_text: Callable[[str], None]) -> Reply:
        """The reply that a stream adds up to."""

    def _as_events(self, whole: Json) -> list[Json]:
        """The stream that would add up to a reply which came in one piece."""
        return [whole]

    def _default_window(self) -> int:
        self._window = (self._vendor and listed_window(self._vendor, self.id)) or self._fallback_window
        return self._window

    def _load_sdk(self) -> Any:
        sdk = import_extra(self._package, self._package, self.name)
        if self._vendor:
            require_extra("genai_prices", self._package, self.name)
        return sdk

    def _body(self, turn: Turn) -> Json:
        request = self._request(Prompt.of(turn, self.name))
        body = {"model": self.id, "stream": True, **request, **self._options}
        body["tools"] = [*request["tools"], *(self._options.get("tools") or ())]
        if not body["tools"]:
            body.update(tools=None, tool_choice=None, parallel_tool_calls=None)
        return {name: value for name, value in body.items() if value is not None}

    def _submit(self, body: Json, turn: Turn) -> concurrent.futures.Future[Reply]:
        self._check_interrupted(turn)
        # A retry must use a key that has been corrected since, and a fork must not use its parent's connections.
        key = os.getpid(), {name: value for name, value in os.environ.copy().items() if name.startswith(_SETTINGS)}
        return asyncio.run_coroutine_threadsafe(self._call(key, body, turn.on_text), provider_loop())

    async def _call(self, pool_key: object, body: Json, on_text: Callable[[str], None]) -> Reply:
        if self._pool is None or self._pool[0] != pool_key:
            self._pool = pool_key, ClientPool(self._load_sdk, self._configured_client)
        pool = self._pool[1]
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(pool.client())
            except (ModelError, ConfigurationError) as error:
                raise ModelError(str(error)) from None
            except Exception as error:
                raise self._not_set_up(error) from None

            async def send(body: Json) -> Reply:
                async with aclosing(self._events(pool.sdk, client, body)) as events:
                    return await self._read(events, body, on_text)

            try:
                return await self._complete(send, body)
            except ProviderError as error:
                if error.refused:
                    return Reply(error.redacted(client.api_key), stop="refused")
                raise error.classify(self.name, client.api_key, self._key_remedy) from None

    async def _complete(self, send: Callable[[Json], Awaitable[Reply]], body: Json) -> Reply:
        """One turn, for which a provider may need several requests."""
        return await send(body)

    async def _events(self, sdk: Any, client: Any, body: Json) -> AsyncGenerator[Json, None]:
        with self._translate_errors(sdk):
            try:
                # As plain JSON both ways: the SDKs' types would reshape blocks that must come back as they were.
                stream = await client.post(
                    self._path,
                    body=body,
                    options={"headers": self._headers},
                    cast_to=object,
                    stream=True,
                    stream_cls=sdk.AsyncStream[object],
                )
            except (sdk.APIError, *_transport_errors()):
                raise
            except Exception as error:  # The SDKs look for credentials only now, and fail with assorted types.
                raise self._not_set_up(error) from None
            async with stream:
                if whole := await self._unstreamed(stream.response):
                    for event in whole:
                        yield event
                    return
                async for event in stream:
                    if isinstance(event, dict):
                        yield event

    async def _unstreamed(self, response: Any) -> list[Json]:
        """Return the events of a reply that came as one JSON document, since some servers ignore `stream`."""
        if "application/json" not in response.headers.get("content-type", ""):
            return []
        if not (await response.aread()).lstrip().startswith(b"{"):  # A stream under the wrong type.
            return []
        whole = response.json()
        if whole.get("error"):
            raise ProviderError(whole)
        return self._as_events(whole)

    @contextmanager
    def _translate_errors(self, sdk: Any) -> Iterator[None]:
        # Never `from error`: the SDKs' exceptions hold the request, and the request holds the key.
        try:
            yield
        except sdk.APIStatusError as error:
            raise ProviderError(error.body, error.status_code, error.response.headers) from None
        except (sdk.APIConnectionError, *_transport_errors()) as error:
            cause = type(error.__cause__ or error).__name__
            if cause in ("LocalProtocolError", "UnsupportedProtocol"):
                remedy = "Check that the base URL starts with http, and that the key has no stray characters."
                raise ModelError(f"The request to {self.name} cannot be sent ({cause}). {remedy}") from None
            raise ModelError(f"The connection to {self.name} failed ({cause}).", "transient") from None
        except sdk.APIError as error:
            raise ProviderError(error.body) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise self._ended_early() from None

    def _configured_client(self, sdk: Any, http_client: Any) -> Any:
        timeout = sdk.Timeout(self.timeout, connect=min(self.timeout, 10.0))
        client = self._make_client(sdk, max_retries=0, timeout=timeout, http_client=http_client)
        keep_configured(client.api_key)
        return client

    def _check_interrupted(self, turn: Turn) -> None:
        if turn.interrupted.is_set():
            raise ModelError(f"The call to {self.name} was interrupted.", "transient") from None

    def _ended_early(self) -> ModelError:
        return ModelError(f"The stream from {self.name} ended before the reply did.", "transient")

    def _not_set_up(self, error: Exception) -> ModelError:
        return ModelError(f"{self.name} is not set up ({explain(error).rstrip('.')}). {self._key_remedy}")


def _transport_errors() -> tuple[type[Exception], type[Exception]]:
    """What the SDKs can let through unwrapped, as when an error's body breaks off."""
    import httpx2

    return httpx2.RequestError, OSError
