"""The bill of a Claude Code session of 100, 1,000 and 10,000 requests: what it takes to work out, to report,
and to bring a reply to the screen while the session runs. Linux only.

python -m tests.bench.bill [WORD]    only "work", "report" or "live"
"""

import fcntl
import json
import sys
import time
from timeit import repeat

from mcpwatch.metrics.session import metrics_of
from mcpwatch.sessions.store import SessionStore
from tests.bench.commands import first_and_cached
from tests.bench.harness import clean_home, least_of, show, show_measured
from tests.bench.inputs import Conversation
from tests.bench.screens import cpu_used, median_and_worst, reached, settle, show_keys
from tests.support.command import MCPWATCH
from tests.support.terminal import Terminal

SIZES = (100, 1_000, 10_000)
REPLIES = 20


def work(requests):
    with clean_home() as home:
        Conversation().add_requests(requests).finish().save_both(home)
        (session,) = SessionStore().sessions()
        assert metrics_of(session).bill.parts["calls"].cost and session.has_recording
        took = repeat(lambda: metrics_of(session).bill.parts, timer=time.process_time, number=1, repeat=9)
        show(f"{requests:,} requests, afresh", {"a request": min(took) / requests}, "µs of CPU", 1e6)


def report(requests):
    with clean_home() as home:
        Conversation().add_requests(requests).finish().save_both(home)
        show_measured(f"{requests:,} requests, report", least_of(first_and_cached(home, "report"), rounds=3))


class Running:
    """Goes on with a saved conversation, in the order in which a client and its tee write."""

    def __init__(self, chat, transcript, recording):
        self.chat, self.transcript, self.recording = chat, transcript, recording
        fcntl.flock(recording, fcntl.LOCK_EX)  # as a tee does while it runs

    def call(self, name, terminal):
        """The terminal's clock starts when the reply is recorded."""
        chat, rows, lines = self.chat, len(self.chat.rows), len(self.chat.traffic.lines)
        chat.time = max(chat.time, time.time())
        chat.use(name, {"key": name}, "a row of the answer " * 60)
        (use, result), (request, reply) = map(json.dumps, chat.rows[rows:]), chat.traffic.lines[lines:]
        print(use, file=self.transcript, flush=True)
        print(request, file=self.recording, flush=True)
        terminal.idle(0.02)  # a quick server, so the reply comes while the screen is busy with the request
        terminal.mark()
        print(reply, file=self.recording, flush=True)
        print(result, file=self.transcript, flush=True)


def live(requests):
    with clean_home() as home:
        chat = Conversation(start=time.time() - 2.1 * requests - 60).add_requests(requests)
        paths = chat.save_both(home, ended=False)
        with paths[0].open("a") as transcript, paths[1].open("a") as recording:
            running = Running(chat, transcript, recording)
            with Terminal(MCPWATCH) as terminal:
                show_keys(f"{requests:,} requests, live", {"first calls": reached(terminal, "✓ ok")})
                settle(terminal)
                delays = []
                for number in range(REPLIES):
                    terminal.idle(0.7 + number / 700)
                    running.call(f"tool_{number}_", terminal)
                    before = cpu_used(terminal)
                    delays.append((terminal.wait_for(f"tool_{number}_.*✓ ok"), cpu_used(terminal) - before))
                show_keys("    reply to screen", median_and_worst(delays))


if __name__ == "__main__":
    for bench in (work, report, live):
        for size in SIZES if "".join(sys.argv[1:]) in bench.__name__ else ():
            bench(size)
