"""Authentication for the web UI: the cluster token, one-time sign-in codes and sessions.

Sessions end with the coordinator process. A browser stores its session by host and port, so the
next process to listen on that port could steal a session that stayed valid.
"""

import hashlib
import hmac
import secrets
import time
from collections.abc import Callable

from tidemill_proto.credentials import Token

CODE_TTL_SECONDS = 5 * 60
SESSION_TTL_SECONDS = 7 * 24 * 60 * 60
MAX_TOKENS = 1000
_SESSION_PREFIX = "session-"


class ExpiringTokenStore[Value]:
    """Maps random tokens to values for `ttl_seconds`. Evicts the oldest beyond MAX_TOKENS."""

    def __init__(
        self, ttl_seconds: float, clock: Callable[[], float] = time.time, prefix: str = ""
    ) -> None:
        self.prefix = prefix
        self._ttl_seconds = ttl_seconds
        self._clock = clock
        self._entries_by_digest: dict[bytes, tuple[Value, float]] = {}

    def issue_token(self, value: Value) -> str:
        if len(self._entries_by_digest) >= MAX_TOKENS:
            del self._entries_by_digest[next(iter(self._entries_by_digest))]
        secret = self.prefix + secrets.token_urlsafe(24)
        self._entries_by_digest[_hash_secret(secret)] = value, self._clock() + self._ttl_seconds
        return secret

    def get_value(self, secret: str) -> Value | None:
        entry = self._entries_by_digest.get(_hash_secret(secret))
        return entry[0] if entry and self._clock() < entry[1] else None

    def pop_value(self, secret: str) -> Value | None:
        value = self.get_value(secret)
        self._entries_by_digest.pop(_hash_secret(secret), None)
        return value


class Authenticator:
    def __init__(self, token: Token) -> None:
        self._token_digest = _hash_secret(token.encode())
        self.codes = ExpiringTokenStore[bool](CODE_TTL_SECONDS)
        # The prefix identifies the sessions that this process issued, even after they end.
        prefix = f"{_SESSION_PREFIX}{secrets.token_hex(4)}-"
        self.sessions = ExpiringTokenStore[bool](SESSION_TTL_SECONDS, prefix=prefix)

    def sign_in(self, code_or_token: str) -> str | None:
        """Return a new session token, or None if `code_or_token` is invalid."""
        if self.codes.pop_value(code_or_token) or self._is_cluster_token(code_or_token):
            return self.sessions.issue_token(True)
        return None

    def is_authorized(self, bearer: str) -> bool:
        return self.sessions.get_value(bearer) or self._is_cluster_token(bearer)

    def describe_rejection(self, bearer: str) -> str:
        """Return why `bearer`, which is not authorized, needs to sign in."""
        if bearer.startswith(self.sessions.prefix):
            return "Your session has expired or was signed out."
        if bearer.startswith(_SESSION_PREFIX):
            return "Your session ended when the coordinator restarted or a standby took over."
        return "Sign in with `tidemill ui`, or send the header `Authorization: Bearer TOKEN`."

    def _is_cluster_token(self, text: str) -> bool:
        return hmac.compare_digest(_hash_secret(text), self._token_digest)


def _hash_secret(secret: str) -> bytes:
    # Looking up by digest prevents timing attacks on the secret.
    return hashlib.sha256(secret.encode(errors="replace")).digest()
