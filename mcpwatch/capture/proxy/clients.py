"""Tell a proxy's clients apart, as far as their requests allow, without keeping any credential."""

import hashlib
import itertools
import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field

import msgspec

from mcpwatch.capture.proxy.messages import Request

CLIENT_INFO = re.compile(rb'/clientInfo"\s*:\s*(\{[^{}]{0,500})')
MAX_LOOKALIKES = 64
IDS_KEPT = 64
MAX_OVERTAKEN = 8  # parallel requests arrive out of order, so an id may be this far ahead of its turn


class Envelope(msgspec.Struct):
    """The fields of a request's body that help to tell its client."""

    id: int | str | None = None
    method: str | None = None


@dataclass(slots=True)
class Client:
    """A client with no session id. Its times are counts of the requests that the proxy has had."""

    name: str
    info: bytes | None  # its `clientInfo`
    first_seen: int
    last_seen: int = 0
    highest_id: int = -1
    ids: deque[int] = field(default_factory=lambda: deque(maxlen=IDS_KEPT))

    def has_used(self, request_id: int) -> bool:
        return request_id in self.ids or request_id <= self.highest_id - IDS_KEPT


@dataclass(slots=True)
class Peer:
    """One TCP connection, and who last used it."""

    address: str
    client: Client | None = None
    agent: int | None = None
    was_probing: bool = False


class ClientTracker:
    """Names the client of each request.

    A session id does that exactly. Without one, a handshake starts a new client, and a request belongs to
    the client that last used its connection, or else to the lookalike whose request ids it continues.
    """

    def __init__(self) -> None:
        self._salt = os.urandom(16)
        self._numbers = itertools.count(1)
        self._clock = itertools.count()
        self._by_session: dict[str, str] = {}
        self._by_agent: dict[int, deque[Client]] = defaultdict(lambda: deque(maxlen=MAX_LOOKALIKES))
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
                self.add_session(session, self._new_name())
            return self._by_session[session]
        if request.method == b"GET" and b"mcp-protocol-version" not in request.by_name:
            return self._new_name()  # an HTTP+SSE stream
        return self._sessionless_client(request, peer).name

    def _sessionless_client(self, request: Request, peer: Peer) -> Client:
        headers, envelope, now = request.by_name, _envelope_of(request.body), next(self._clock)
        agent = hash((peer.address, headers.get(b"user-agent"), headers.get(b"authorization")))
        found = CLIENT_INFO.search(request.body) if b"mcp-method" in headers else None
        info = found[1] if found else None
        is_probe = headers.get(b"mcp-method") == b"server/discover"
        if envelope.method == "initialize":
            client = peer.client if peer.was_probing else None
        elif peer.client and peer.agent == agent and info in (None, peer.client.info):
            client = peer.client
        elif is_probe:
            client = None
        else:
            lookalikes = [known for known in self._by_agent[agent] if info in (None, known.info)]
            client = _likeliest(lookalikes, envelope.id) if lookalikes else None
        if client is None:
            client = Client(self._new_name(), info, now)
            self._by_agent[agent].appendleft(client)
        client.last_seen = now
        if isinstance(envelope.id, int):
            client.ids.append(envelope.id)
            client.highest_id = max(client.highest_id, envelope.id)
        peer.client, peer.agent, peer.was_probing = client, agent, is_probe
        return client

    def _new_name(self) -> str:
        return f"c{next(self._numbers)}"


def _likeliest(lookalikes: list[Client], request_id: int | str | None) -> Client:
    """Clients count their ids up and never repeat one. `lookalikes` has the newest first."""
    if not isinstance(request_id, int):
        return lookalikes[0]
    possible = [client for client in lookalikes if not client.has_used(request_id)]
    if not possible:
        return lookalikes[0]
    newest = possible[0]
    is_far_ahead = request_id > newest.highest_id + MAX_OVERTAKEN
    for client in possible:
        # One that has been silent since the newest began has probably ended.
        is_active = client.last_seen >= newest.first_seen
        if request_id == client.highest_id + 1 and (is_active or is_far_ahead):
            return client
    return newest


def _envelope_of(body: bytes) -> Envelope:
    try:
        return msgspec.json.decode(body, type=Envelope)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Envelope()
