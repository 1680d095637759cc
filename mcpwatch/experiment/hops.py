"""Set each answer of a proxy beside the plain server's result for the same call. One such call is a hop."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from mcpwatch.clients.own_agent.profile import show_form
from mcpwatch.errors import BadRecord, UserError
from mcpwatch.experiment.rerun import Rerun
from mcpwatch.jsontext import Json, as_object, compact, parse_json
from mcpwatch.sessions.payloads import Payloads

FULL_SHARE = 0.9  # an answer with this share of the plain result's words is taken to stand alone


@dataclass
class Hop:
    """`plain` and `answer` are replies: objects with a `result` or an `error`."""

    number: int  # from 1
    tool: str
    arguments: Json
    plain: Json
    answer: Json
    is_restart: bool  # the proxy was started again just before it
    previous: "Hop | None" = field(default=None, repr=False)  # the last good hop with this tool and arguments
    depth: int = 0  # answers of this tool since its last full one; 0 for a full one

    @property
    def is_error(self) -> bool:
        return "result" not in self.plain or bool(as_object(self.plain["result"]).get("isError"))

    @property
    def call(self) -> str:
        return f"{self.tool} {compact(self.arguments)}"


def text_of(reply: Json) -> str:
    if "result" in reply:
        return show_form(as_object(reply["result"]), "text").text
    return f"Error: {as_object(reply.get('error')).get('message')}"


def hops_of(rerun: Rerun) -> list[Hop]:
    requests = {id(request.before): request for request in rerun.workload.requests}
    hops: list[Hop] = []
    last_of_tool: dict[str, Hop] = {}
    last_of_call: dict[tuple[str, str], Hop] = {}
    with (
        Payloads(rerun.workload.session).kept_open() as plain,
        Payloads(rerun.session).kept_open() as proxied,
    ):
        for index, (before, after) in enumerate(rerun.pairs):
            request = requests[id(before)]
            if (result := plain.reply(request.call)) is None:
                raise UserError(
                    "The session has no recording of the server's own results. Name it with --plain."
                )
            is_restart = index > 0 and after.source != rerun.pairs[index - 1][1].source
            answer = proxied.reply(after) or {}
            hop = Hop(index + 1, request.call.listed_tool, request.arguments, result, answer, is_restart)
            hops.append(hop)
            if is_restart:
                last_of_tool, last_of_call = {}, {}
            if not hop.is_error:
                key = hop.tool, json.dumps(hop.arguments, sort_keys=True)
                hop.previous = last_of_call.get(key)
                if (earlier := hop.previous or last_of_tool.get(hop.tool)) and not _stands_alone(hop):
                    hop.depth = earlier.depth + 1
                last_of_tool[hop.tool] = last_of_call[key] = hop
    return hops


def _stands_alone(hop: Hop) -> bool:
    """Nothing in MCP marks an answer as a diff, so this goes by how much of the result it holds."""
    wanted = _words(text_of(hop.plain))
    return len(wanted & _words(text_of(hop.answer))) >= FULL_SHARE * len(wanted)


def _words(text: str) -> set[str]:
    with suppress(BadRecord, RecursionError):  # so that \u escapes make no difference
        text = compact(parse_json(text.encode(errors="replace")))
    return set(re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text)))
