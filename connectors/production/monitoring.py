"""The query APIs of Prometheus and Loki."""

import json
import os
import time
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from onceward import ToolError, redact

MAX_ANSWER_BYTES = 16 * 2**20
MAX_ENTRIES = 5000
_POINTS = 60
_TIMEOUT = 20


class _QueryApi(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(pattern=r"^https?://\S+$")
    tenant: str | None = None

    def _get(self, path: str, **params: str | float) -> Any:
        import httpx

        name = type(self).__name__
        headers = {"X-Scope-OrgID": self.tenant} if self.tenant else {}
        if token := os.environ.get(f"ONCEWARD_{name.upper()}_TOKEN", "").strip():
            headers["Authorization"] = f"Bearer {token}"
        body, url = bytearray(), self.url.rstrip("/") + path
        try:
            with httpx.stream("GET", url, params=params, headers=headers, timeout=_TIMEOUT) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise ToolError(f"{name}'s answer is over 16 MiB. Narrow the query.")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ToolError(redact(f"{name} did not answer: {error or type(error).__name__}")) from None
        try:
            data = json.loads(body)["data"]
            return data["resultType"], data["result"] or []
        except (ValueError, KeyError, TypeError):
            said = redact(body[:2000].decode(errors="replace").strip(), 400)
            raise ToolError(f"{name} answered {response.status_code}: {said}") from None


class Prometheus(_QueryApi):
    def series(self, query: str, at: datetime | None = None) -> list[dict[str, str]]:
        """Return the labels of each series that the query gives."""
        kind, result = self._get("/api/v1/query", query=query, time=at.timestamp() if at else time.time())
        return [each["metric"] for each in result] if kind == "vector" else []

    def history(self, query: str, minutes: int) -> list[str]:
        """Summarize each series of a range query in one line."""
        now, span = time.time(), minutes * 60
        _, result = self._get("/api/v1/query_range", query=query, start=now - span, end=now, step=span / _POINTS)
        return [_summarize_series(each) for each in result if each.get("values")]


class Loki(_QueryApi):
    labels: list[str] = ["namespace", "pod", "app", "service_name", "host"]
    """The alert labels that are also used to select its logs."""

    def entries(self, query: str, minutes: int) -> list[str]:
        """Return the latest log lines, oldest first, each prefixed with its time."""
        now = time.time_ns()
        window = {"start": str(now - minutes * 60 * 10**9), "end": str(now)}
        kind, result = self._get("/loki/api/v1/query_range", query=query, limit=MAX_ENTRIES, **window)
        if kind != "streams":
            return [_summarize_series(each) for each in result if each.get("values")]
        entries = sorted((int(each[0]), each[1]) for stream in result for each in stream["values"])
        return [f"{_timestamp(at / 1e9)} {line}" for at, text in entries for line in text.splitlines()]


def _summarize_series(series: Any) -> str:
    labels = dict(series["metric"])
    name = labels.pop("__name__", "") + "{" + ",".join(f"{key}={value}" for key, value in labels.items()) + "}"
    points = [(float(value), _timestamp(at)) for at, value in series["values"]]
    marks = {"first": points[0], "lowest": min(points), "highest": max(points), "last": points[-1]}
    if marks["lowest"][0] == marks["highest"][0]:
        return f"{name} is {points[0][0]:.6g} from {points[0][1]} to {points[-1][1]}"
    return f"{name} " + ", ".join(f"{word} {value:.6g} at {at}" for word, (value, at) in marks.items())


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
