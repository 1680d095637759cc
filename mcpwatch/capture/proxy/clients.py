"""Tell a proxy's clients apart, as far as their requests allow, without keeping any credential."""

import hashlib
import itertools
import json
import os
import re
from dataclasses import dataclass

from mcpwatch.capture.proxy.messages import Request

CLIENT_INFO = re.compile(rb'/clientInfo"\s*:\s*(\{[^{}]{0,500})')
MAX_HANDSHAKE = 1 << 16


@dataclass(slots=True)
class Peer:
    """One TCP connection, and who last used it."""

    address: str
    client: str | None = None
    signature: tuple[object, bytes | None] = (None, None)
    was_probing: bool = False


class ClientTracker:
    """A session id names its client exactly. Without one, a handshake starts a new client, and a request
    belongs to the client that last used its connection, or else to the newest one that looks the same."""

    def __init__(self) -> None:
        self._salt = os.urandom(16)
        self._numbers = itertools.count(1)
        self._by_session: dict[str, str] = {}
        self._by_signature: dict[tuple[object, bytes | None], str] = {}
        self._session_by_endpoint: dict[bytes, str] = {}

    def hash_id(self, identifier: bytes) -> str:
        return hashlib.blake2b(identifier, key=self._salt, digest_size=8).hexdigest()

    def add_session(self, session: str, client: str) -> None:
        self._by_session.setdefault(session, client)

    def add_endpoint(self, target: bytes, session: str) -> None:
        self._session_by_endpoint[target] = session

    def session_of(self, request: Request) -> str | None:
        if identifier := request.by_name.get(b"mcp-session-id"):
            return self.hash_id(identifier)
        return self._session_by_endpoint.get(request.target)

    def client_of(self, request: Request, session: str | None, peer: Peer) -> str:
        if session:
            if session not in self._by_session:
                self.add_session(session, self._new_client())
            return self._by_session[session]
        headers = request.by_name
        if request.method == b"GET" and b"mcp-protocol-version" not in headers:
            return self._new_client()  # an HTTP+SSE stream

        agent = hash((peer.address, headers.get(b"user-agent"), headers.get(b"authorization")))
        found = CLIENT_INFO.search(request.body) if b"mcp-method" in headers else None
        info = found[1] if found else None
        is_probe = headers.get(b"mcp-method") == b"server/discover"
        if _is_initialize(request.body):
            client = self._newest(agent, info, peer.client if peer.was_probing else None)
        elif peer.client and agent == peer.signature[0] and info in (None, peer.signature[1]):
            client, info = peer.client, peer.signature[1]
        elif is_probe or (agent, info) not in self._by_signature:
            client = self._newest(agent, info, None)
        else:
            client = self._by_signature[agent, info]
        peer.client, peer.signature, peer.was_probing = client, (agent, info), is_probe
        return client

    def _newest(self, agent: object, info: bytes | None, client: str | None) -> str:
        client = client or self._new_client()
        self._by_signature[agent, info] = self._by_signature[agent, None] = client
        return client

    def _new_client(self) -> str:
        return f"c{next(self._numbers)}"


def _is_initialize(body: bytes) -> bool:
    if len(body) > MAX_HANDSHAKE or b'"initialize"' not in body:
        return False
    try:
        return bool(json.loads(body)["method"] == "initialize")
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
