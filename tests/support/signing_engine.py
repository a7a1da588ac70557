"""A stand-in for `inngest start`: the emulated server, checking keys and signing each step."""

import hashlib
import hmac
import json
import time

import jcs

from tests.support.emulator.server import EmulatedServer, as_json

SIGNING_KEY, EVENT_KEY = "0123456789abcdef" * 4, "test-event-key"


class SigningEngine(EmulatedServer):
    def __init__(self):
        super().__init__()
        self.refusal = None
        """Why to reject the next sync."""
        self.environment = {
            "INNGEST_BASE_URL": self.url,
            "INNGEST_SIGNING_KEY": f"signkey-test-{SIGNING_KEY}",
            "INNGEST_EVENT_KEY": EVENT_KEY,
        }

    def headers(self, body):
        now = str(int(time.time()))
        digest = hmac.digest(SIGNING_KEY.encode(), jcs.canonicalize(json.loads(body)) + now.encode(), "sha256")
        return super().headers(body) | {"X-Inngest-Signature": f"t={now}&s={digest.hex()}"}

    def answer(self, request):
        bearer = f"Bearer {hashlib.sha256(bytes.fromhex(SIGNING_KEY)).hexdigest()}"
        if request.path == f"/e/{EVENT_KEY}":
            return super().answer(request)
        is_known = request.path == "/fn/register" or request.path.startswith("/v1/events/")
        if not is_known or request.headers.get("Authorization") != bearer:
            return as_json({"error": "Authentication failed"}, 401)
        return as_json({"error": self.refusal}, 400) if self.refusal else super().answer(request)
