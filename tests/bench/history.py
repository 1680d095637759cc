"""History and status on a month of transcripts, beside ccusage if it is on PATH. It compares CPU time. POSIX only.

python -m tests.bench.history [--client codex] [--megabytes 1000] [--home FOLDER]
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sysconfig
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.bench.harness import clean_home
from tests.support.command import MCPWATCH
from tests.support.terminal import Terminal
from tests.support.traffic import prose, tool
from tests.support.transcripts import ClaudeCodeChat, CodexChat, usage_of

CCUSAGE = shutil.which("ccusage")
SERVERS = ("github", "db", "browser", "docs", "idle")
TOOLS = (
    "search",
    "get_item",
    "list_items",
    "get_comments",
    "update_item",
    "create_item",
    "query",
    "get_file",
)
MCP_SHARE = 0.15  # of the calls
LIVE_MEGABYTES = 30


class Work:
    """Makes up what an agent does. Like a real client, it saves a built-in tool's result twice."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self.code = "".join(path.read_text(encoding="utf-8", errors="replace") for path in library)
        self.words = prose(200_000)

    def text(self, source, typical):
        start = self.chance.randrange(len(source) - 50_000)
        return source[start : start + min(45_000, int(typical * self.chance.lognormvariate(0, 1)))]

    def chat(self, kind, name, start):
        project = f"/code/project{self.chance.randrange(30)}"
        if kind is CodexChat:
            chat = CodexChat(name, project, start, day=time.strftime("%Y/%m/%d", time.gmtime(start)))
            chat.rows[-1]["payload"]["model"] = "gpt-5"
            chat.defer(*SERVERS)
        else:
            chat = ClaudeCodeChat(name, project, start)
            chat.model = "claude-sonnet-4-6"
            for server in SERVERS:
                chat.defer(server, *TOOLS, *(f"other_tool_{number}" for number in range(32)))
            chat.load("github", [tool(name, 150) for name in TOOLS], deferral=True)

        def next_usage():
            chat.requests += 1
            return usage_of(20 + chat.requests % 140)  # the context is compacted now and then

        chat.next_usage = next_usage
        return chat

    def grow(self, chat, size):
        while size > 0:
            before, chance = len(chat.rows), self.chance
            if chance.random() < MCP_SHARE:
                names = chance.choice(SERVERS[:-1]), chance.choice(TOOLS)
                chat.call(*names, {"id": chance.random()}, self.text(self.words, 2000), chance.random() < 0.1)
            elif isinstance(chat, CodexChat):
                chat.ask("exec_command", json.dumps({"cmd": self.text(self.code, 60)}))
                chat.answer(text := self.text(self.code, 3000))
                chat.add("event_msg", type="exec_command_end", aggregated_output=text)
            else:
                chat.builtin(
                    "Read", {"file_path": self.text(self.code, 60)}, text := self.text(self.code, 3000)
                )
                chat.rows[-1]["toolUseResult"] = text
            size -= sum(len(json.dumps(row)) for row in chat.rows[before:])
        return chat


def write(chat, path):
    """As the clients do: with no spaces, and in Codex with running totals."""
    total = Counter()
    for info in (row["payload"]["info"] for row in chat.rows if "info" in row.get("payload", ())):
        last = info["last_token_usage"]
        last["total_tokens"] = last["input_tokens"] + last["output_tokens"]
        total.update(last)
        info["total_token_usage"] = dict(total)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in chat.rows))
    return path


def write_month(home, kind, megabytes):
    """A session for each megabyte, of log-normal sizes."""
    work = Work(1)
    weights = [min(100, work.chance.lognormvariate(0, 1.3)) for _ in range(megabytes)]
    for number, weight in enumerate(weights):
        chat = work.chat(kind, f"{number:08x}-chat", time.time() - work.chance.uniform(1, 29) * 86_400)
        path = write(work.grow(chat, weight * megabytes * 1e6 / sum(weights)).finish(), home / chat.place())
        os.utime(path, (chat.time, chat.time))


def write_live(home, kind):
    """A long transcript, and the rows that will be added to it: 20 small steps and then a large one."""
    work = Work(2)
    chat = work.grow(work.chat(kind, "live", time.time() - 20_000), LIVE_MEGABYTES * 1e6)
    chat.write(home / "live.jsonl")
    for step, size in enumerate([20_000] * 20 + [1e6]):
        chat.rows = []
        work.grow(chat, size).write(home / f"step-{step}.jsonl")


def apart(function, *arguments):
    """In another process, since a child's peak memory starts at its parent's."""
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()


def cost(*command, input=b""):
    """Seconds of CPU, and peak megabytes, with those of its children."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    process.stdin.write(input)
    process.stdin.close()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def typical(samples):
    return tuple(map(statistics.median, zip(*samples, strict=True)))


def report(label, figures, peer=None):
    seconds, megabytes = figures
    ratio = f"   {seconds / peer[0]:.2f} of ccusage's CPU" if peer else ""
    print(f"{label:<44}{seconds:7.2f} s {megabytes:5.0f} MB{ratio}", flush=True)


def on_screen(pattern, *command):
    """The cost until this is drawn."""
    with Terminal(MCPWATCH, *command) as terminal:
        terminal.wait_for(pattern)
        process = psutil.Process(terminal.process.pid)
        return sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6


def key_delays():
    """In a first run: wall seconds until there are figures, and for each key while the rest are read."""
    with Terminal(MCPWATCH) as terminal:
        first, delays = terminal.wait_for("everything else"), []
        for _ in range(5):
            delays.append(terminal.press("g").wait_for("Group by"))
            delays.append(terminal.press("q").wait_for("By server"))
            terminal.idle(0.2)
    print(
        f"first run on screen (wall): figures after {first:.2f} s, keys in {statistics.median(delays):.3f} s"
    )


def compare(data, rounds):
    def peer():
        return cost(CCUSAGE, "daily", "--offline", "--json")

    report("first history, to its progress bar", on_screen("Reading sessions", "history"))
    shutil.rmtree(data)
    key_delays()
    samples = {}
    for _ in range(rounds):
        shutil.rmtree(data)
        measures = {"ccusage": peer} if CCUSAGE else {}
        measures |= {
            "first history": lambda: cost(MCPWATCH, "history"),
            "later history": lambda: cost(MCPWATCH, "history"),
            "later history, by tool": lambda: cost(MCPWATCH, "history", "--by", "tool"),
            "History's first full paint": lambda: on_screen("By tool"),
            "first findings": lambda: cost(MCPWATCH, "findings", "--since", "999d"),
            "later findings": lambda: cost(MCPWATCH, "findings", "--since", "999d"),
        }
        for name, measure in measures.items():
            samples.setdefault(name, []).append(measure())
    for name, own in samples.items():
        report(name, typical(own), typical(samples["ccusage"]) if CCUSAGE else None)
    total = json.loads(subprocess.check_output([MCPWATCH, "history", "--json"]))["total"]
    print(f"mcpwatch: {total['sessions']:,} sessions, {total['tokens']:,} tokens, ${total['cost']:,.6f}")
    if CCUSAGE:
        theirs = json.loads(subprocess.check_output([CCUSAGE, "daily", "--offline", "--json"]))["totals"]
        print(f"ccusage: {theirs['totalTokens']:,} tokens, ${theirs['totalCost']:,.6f}")


def follow(home, kind):
    apart(write_live, home, kind)
    live = home / "live.jsonl"

    def status(step=None):
        if step is not None:
            with live.open("ab") as file:
                file.write((home / f"step-{step}.jsonl").read_bytes())
        return cost(MCPWATCH, "status", input=json.dumps({"transcript_path": str(live)}).encode())

    report(f"first status on {LIVE_MEGABYTES} MB", status())
    report("status after 20 kB more", typical([status(step) for step in range(20)]))
    report("status after 1 MB more", status(20))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", choices=["claude-code", "codex"], default="claude-code")
    parser.add_argument("--megabytes", type=int, default=1000, help="0 measures only status")
    parser.add_argument(
        "--home", type=Path, help="read the transcripts in this home; nothing is written to it"
    )
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    kind, given = (
        CodexChat if options.client == "codex" else ClaudeCodeChat,
        options.home and options.home.resolve(),
    )
    with clean_home() as home:
        if given:
            for name in (".claude", ".codex"):
                if (given / name).exists():
                    (home / name).symlink_to(given / name)
        elif options.megabytes:
            apart(write_month, home, kind, options.megabytes)
        if options.megabytes:
            compare(home / ".mcpwatch", options.rounds)
        follow(home, kind)


if __name__ == "__main__":
    main()
