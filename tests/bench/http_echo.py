"""An HTTP server on loopback that sends each body back, and costs as little as it can. Prints its port.

At /stream it holds every response open until STREAMS of them are, then sends EVENTS events on each.
"""

import re
import socket
import threading
from contextlib import suppress

STREAMS, EVENTS = 200, 100
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
all_open = threading.Barrier(STREAMS)


def read_message(reader):
    head = b""
    while (line := reader.readline()) not in (b"\r\n", b""):
        head += line
    if b"chunked" not in head:
        length = LENGTH.search(head)
        return head, reader.read(int(length[1])) if length else b""
    pieces = []
    while size := int(reader.readline(), 16):
        pieces.append(reader.read(size + 2)[:-2])
    reader.readline()
    return head, b"".join(pieces)


def serve(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    with suppress(ConnectionError), connection, connection.makefile("rb") as reader:
        while (message := read_message(reader))[0]:
            head, body = message
            if head.startswith(b"POST /stream"):
                connection.sendall(
                    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
                )
                all_open.wait()
                for _ in range(EVENTS):
                    connection.sendall(b"data: %b\n\n" % body)
                return
            body = body.replace(b'"method":"initialize"', b'"result":{}', 1) if len(body) < 100 else body
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(
                body
            )
            connection.sendall(head + body)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=STREAMS)
    print(listener.getsockname()[1], flush=True)
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
