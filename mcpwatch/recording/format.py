"""The names in format 1; docs/formats.md describes it. The stdio tee imports this, so it imports nothing.

A recording is a JSON header line, then one line per record: TIME <tab> KIND <tab> STREAM <tab> BODY.
"""

FORMAT_VERSION = 1
MAGIC = b'{"mcpwatch":"recording"'
SUFFIX = ".mcpwatch"
LABELS_SUFFIX = ".labels.json"
SUBFOLDER = "recordings"
BRIDGE = "front"  # the header's `transport` in a recording by the stdio-to-HTTP bridge

CLIENT = b"c"
SERVER = b"s"
STDERR = b"e"
# Added to one of the three kinds above.
UNTERMINATED = b"-"  # the stream ended before the line did
QUOTED = b"+"  # the body held newlines, so it is stored as a JSON string

# The bodies of these are JSON objects.
OPEN = b"open"  # an HTTP request began: method, path, headers, client, session
STATUS = b"status"  # its response began: status, headers, session
EVENT = b"event"  # the SSE event in this stream's next record had an id: id
CLOSE = b"close"  # it ended: reason ("done", "client", "upstream" or "unreadable"), detail, resumable
END = b"end"  # the tee ended cleanly: status, signal, error, by ("client" or "server"), labels

STDIO_STREAM = b"-"

# In the `data` of a JSON-RPC error that stands for a failure of the transport, not for the server's answer.
TRANSPORT_FAILURE = {"mcpwatch": "transport"}
# Starts the message of such an error when mcpwatch wrote it, because the server sent none.
OWN_ERROR_PREFIX = "mcpwatch: "


def is_transport_status(status: int | None, has_session: bool) -> bool:
    """Whether a JSON-RPC error under this HTTP status is a failure of the transport.

    Servers put ordinary errors on 400 and 404, but with a session 404 means that it expired.
    """
    if status is None:
        return False
    return status >= 500 or status in (401, 403, 408, 429) or (status == 404 and has_session)
