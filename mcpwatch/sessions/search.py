"""Find the calls whose name, arguments or result hold a text."""

import contextlib
import json
from functools import cache

from mcpwatch.files import open_to_follow
from mcpwatch.jsontext import compact
from mcpwatch.model import Call, Session
from mcpwatch.recording.format import SUFFIX
from mcpwatch.sessions.payloads import NotRetained, Payloads

CHUNK = 1 << 20
# What stands around the payload in a recorded line. A text found in here proves nothing about the payload.
_ENVELOPE = (
    '{"jsonrpc":"2.0","id":"method":"tools/call","params":{"name":"arguments":"_meta":{"progresstoken":'
    '"io.modelcontextprotocol/protocolversion clientinfo clientcapabilities serverinfo version roots '
    'elicitation sampling listchanged claudecode/tooluseid toolu_ "result":{"content":[{"type":"text",'
    '"structuredcontent":"iserror":false true "resulttype":"complete" "error":"code":"message": mimetype'
)


class TextSearch:
    """Ignores case. It remembers how far it has read, so asking again reads only what is new."""

    def __init__(self, session: Session, text: str) -> None:
        self._session = session
        self._text = text.lower()
        spellings = {text, text.lower(), text.upper(), text.capitalize()}
        self._needles = {
            json.dumps(spelling, ensure_ascii=escaped)[1:-1].encode(errors="replace").lower()
            for spelling in spellings
            for escaped in (True, False)
        } | {text.encode(errors="replace").lower()}
        self._is_distinctive = any(map(str.isalpha, text)) and self._text not in _ENVELOPE
        self._payloads = Payloads(session)
        self._read: dict[int, int] = {}
        self._lines: dict[int, set[int]] = {}
        self._checked: dict[tuple[int, int, int, int], bool] = {}

    def matches(self, session: Session) -> set[int]:
        """The `n` of each call that matches."""
        self._session = self._payloads.session = session
        # In a database or a compressed file, a position is no byte offset.
        unindexed = {
            each for each in session.used_files if not session.files[each].path.endswith((SUFFIX, ".jsonl"))
        }
        for source in session.used_files:
            with contextlib.suppress(OSError):
                if source not in unindexed:
                    self._scan(source)
        lines, nothing = self._lines, frozenset[int]()
        is_named = cache(lambda server, tool: self._text in f"{server}.{tool}".lower())
        found = set()
        for call in session.calls:
            result = call.model_result or call.server_result
            is_candidate = (
                call.source in unindexed
                or call.offset in lines.get(call.source, nothing)
                or (result and result.offset in lines.get(result.source, nothing))
            )
            # A bare wire line of an unknown client holds one call and little else.
            is_plain = (
                self._is_distinctive
                and call.on_wire
                and not unindexed
                and call.turn is None
                and not call.item
            )
            if (is_candidate and (is_plain or self._holds_text(call))) or is_named(call.server, call.tool):
                found.add(call.n)
        return found

    def _scan(self, source: int) -> None:
        lines, start = self._lines.setdefault(source, set()), self._read.get(source, 0)
        with open_to_follow(self._session.files[source].path) as file:
            file.seek(start)
            while chunk := (file.read(CHUNK) + file.readline()).lower():
                for needle in self._needles:
                    at = chunk.find(needle)
                    while at >= 0:
                        lines.add(start + chunk.rfind(b"\n", 0, at) + 1)
                        end = chunk.find(b"\n", at)
                        at = chunk.find(needle, end) if end >= 0 else -1
                self._read[source] = start + chunk.rfind(b"\n") + 1
                start += len(chunk)

    def _holds_text(self, call: Call) -> bool:
        key = (call.source, call.offset, call.n, call.result.offset if call.result else -1)
        if key not in self._checked:
            try:
                shown = self._payloads.model_content(call)
                text = compact(self._payloads.arguments(call)) + (shown.text if shown else "")
            except (NotRetained, RecursionError):
                text = ""
            self._checked[key] = self._text in text.lower()
        return self._checked[key]
