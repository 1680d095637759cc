"""A long, rough session through the real tee, with the real monitor attached. POSIX only.

The client here keeps its own count, which the monitor and a fresh report must both match.
"""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import chain, cycle, islice
from pathlib import Path

from tests.support.command import MCPWATCH
from tests.support.terminal import Terminal

SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    key, name = request["params"]["arguments"]["key"], request["params"]["name"]
    if name == "crash":
        os._exit(3)
    failed = isinstance(key, str)
    text = "Invalid arguments: key must be a number" if failed else f"row {key} is in stock"
    result = {"content": [{"type": "text", "text": text}], "isError": failed}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
DISK_BYTES = 20_000


class Soak:
    def __init__(self, data, seed):
        self.data = Path(data)
        self.chance = random.Random(seed)
        self.outcomes = Counter()
        self.retries = self.sent = 0
        self.memory = []  # calls so far, and the monitor's resident bytes
        self.tee = self.monitor = None

    def start_tee(self, disk_bytes=resource.RLIM_INFINITY):
        self.tee = subprocess.Popen(
            [MCPWATCH, "tee", "--name", "stock", "--group", "soak", "--", sys.executable, "-c", SERVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(
                resource.RLIMIT_FSIZE, (disk_bytes, resource.RLIM_INFINITY)
            ),
        )

    def stop_tee(self):
        return self.tee.communicate()[1].decode()

    def start_monitor(self):
        if self.monitor:
            self.monitor.__exit__()  # kill -9
        self.monitor = Terminal(MCPWATCH, "watch")
        self.monitor.wait_for("Quit")

    def call(self, name, key):
        self.sent += 1
        params = {"name": name, "arguments": {"key": key}}
        request = {"jsonrpc": "2.0", "id": self.sent, "method": "tools/call", "params": params}
        self.tee.stdin.write(json.dumps(request).encode() + b"\n")
        self.tee.stdin.flush()
        line = self.tee.stdout.readline()
        self.outcomes[
            "infrastructure" if not line else "error" if json.loads(line)["result"]["isError"] else "ok"
        ] += 1
        if self.sent % 50 == 0:
            self.monitor.raw = b""
            self.monitor.read(0)

    def work(self, calls):
        target = self.sent + calls
        while self.sent < target:
            name, key = self.chance.choice(("lookup", "price", "reserve")), self.sent
            if self.chance.random() < 0.05:
                self.call(name, str(key))
                self.retries += 1
            self.call(name, key)

    def crash_server(self):
        self.call("crash", self.sent)
        self.stop_tee()
        self.start_tee()
        self.call("crash_report", self.sent)

    def kill_tee(self):
        self.tee.send_signal(signal.SIGKILL)
        self.stop_tee()
        self.start_tee()

    def redrawn(self, pattern):
        """Only changed cells are written, so a dialog is opened and closed to draw them all."""
        deadline = time.monotonic() + 180
        while True:
            self.monitor.idle(0.1)
            self.monitor.press("?").wait_for("esc close")
            self.monitor.press("q").idle(0.3)
            if all(words in self.monitor.text for words in pattern):
                return
            assert time.monotonic() < deadline, f"no {pattern} in {self.monitor.text}"

    def fresh(self):
        output = subprocess.run([MCPWATCH, "report", "--json"], capture_output=True, check=True).stdout
        (session,) = json.loads(output)["sessions"]
        return session

    def check(self):
        session = self.fresh()
        assert Counter(call["outcome"] for call in session["calls"]) == self.outcomes
        assert session["retries"] == {"corrective": self.retries, "infrastructure": 0}
        self.check_monitor(session)
        kilobytes = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.monitor.process.pid)]))
        self.memory.append((self.sent, kilobytes * 1024))

    def check_monitor(self, session):
        spent, intents = session["tokens"]["arguments"] + session["tokens"]["results"], session["intents"]
        self.redrawn(
            [
                f"{spent:,} tokens",
                f"in {len(session['calls']):,} calls",
                f"{session['retries']['corrective']:,} retries to correct",
                f"{session['tokens']['waste']:,} tokens wasted",
                f"{round(session['first_attempt_success'] * intents):,} of {intents:,}",
            ]
        )

    def fill_disk(self):
        """Traffic goes on, and what was recorded before the disk filled is all that is counted."""
        self.stop_tee()
        self.start_tee(DISK_BYTES)
        before, answered = self.sent, self.outcomes["ok"]
        self.work(500)
        assert self.outcomes["ok"] > answered + 400
        assert self.stop_tee().count("cannot record") == 1
        session = self.fresh()
        assert (session["state"], before < len(session["calls"]) < before + 200) == ("incomplete", True)
        self.check_monitor(session)
        return session

    def delete_while_followed(self, session):
        self.start_tee()
        self.call("lookup", self.sent)
        self.redrawn([f"in {len(session['calls']) + 1:,} calls"])
        os.unlink(max(self.data.glob("recordings/*"), key=os.path.getmtime))
        for _ in range(100):
            self.call("lookup", self.sent)
        self.redrawn([f"in {len(session['calls']) + 101:,} calls"])
        assert len(self.fresh()["calls"]) == len(session["calls"])

    def run(self, calls, checkpoints):
        self.start_tee()
        self.start_monitor()
        # One monitor lives through all the later checkpoints, so that its memory can be compared.
        upsets = chain([self.start_monitor], cycle([self.crash_server, self.kill_tee]))
        try:
            for upset in islice(upsets, checkpoints):
                self.work(calls // checkpoints // 2)
                upset()
                self.work(calls // checkpoints // 2)
                self.check()
            self.delete_while_followed(self.fill_disk())
            assert self.monitor.quit() == 0
        finally:
            self.stop_tee()
            self.monitor.__exit__()
        return self
