"""What `run` adds to a cell, and what `rerun` gains from concurrency: python -m tests.bench.experiment"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.harness import clean_home, medians, show
from tests.support.command import MCPWATCH
from tests.support.model_endpoint import serving
from tests.support.workloads import HAND_SERVER, record_calls

EXAMPLE = Path(__file__).parents[2] / "examples" / "scripted"
CELLS = 36


def cell_overhead(home):
    """The scripted example, against the same agent, server and scorer started directly, with no tee."""
    server = {"command": sys.executable, "args": [str(EXAMPLE / "server.py"), "csv"], "env": {}}
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"stock": server}}))

    def directly():
        for _ in range(CELLS):
            with open(home / "answer", "w") as answer:
                agent = [sys.executable, EXAMPLE / "agent.py", home / "mcp.json", "total"]
                subprocess.run(agent, cwd=EXAMPLE / "warehouse", stdout=answer, check=True)
            scorer = [sys.executable, EXAMPLE / "score.py", "total", home / "answer"]
            subprocess.run(scorer, cwd=EXAMPLE / "warehouse", stdout=subprocess.DEVNULL, check=True)

    def with_mcpwatch():
        results = tempfile.mkdtemp(dir=home)
        command = [MCPWATCH, "run", EXAMPLE / "experiment.toml", "--yes", "-o", results]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        shutil.rmtree(results)

    times = medians({"directly": directly, "run": with_mcpwatch}, rounds=3)
    show("a cell", times | {"overhead": times["run"] - times["directly"]}, "ms", 1000 / CELLS)


def built_in_overhead(home):
    """Cells of one call and two requests, whole: the scripted model's and the server's time is not taken off."""

    def run(url, runs, api):
        (file := home / "api.toml").write_text(
            f'runs = {runs}\n[agent]\npreset = "api"\nmodel = "m"\napi = "{api}"\nbase_url = "{url}"\n'
            f"[arms.a]\nservers.hand.command = {json.dumps(HAND_SERVER)}\n[tasks.t]\nprompt = 'go'\nanswer = 42"
        )
        command = [MCPWATCH, "run", file, "--yes", "-o", tempfile.mkdtemp(dir=home)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    with serving(lambda asked: [("lookup", {})] if asked.turn == 1 else "42") as (url, _):
        for api in ("openai", "anthropic"):
            times = medians({runs: partial(run, url, runs, api) for runs in (1, CELLS)}, rounds=3)
            each = (times[CELLS] - times[1]) / (CELLS - 1)
            figures = {
                "a further cell": each,
                "once a run": times[1] - each,
                "a cell in all": times[CELLS] / CELLS,
            }
            show(f"built-in agent, {api}", figures, "ms", 1000)


def concurrency(home):
    recording = record_calls(home / "data", [("wait", {"key": key, "seconds": 0.025}) for key in range(80)])
    samples = {1: [], 4: []}
    for _ in range(3):
        for width, times in samples.items():
            command = [MCPWATCH, "rerun", recording, "--json", f"--concurrency={width}", "--", *HAND_SERVER]
            times.append(
                json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["seconds"]
            )
    one, four = map(statistics.median, samples.values())
    show("80 calls of 25 ms", {"in order": one, "4 at once": four}, "ms", 1000)
    print(f"{one / four:.2f} times faster at concurrency 4")


if __name__ == "__main__":
    with clean_home() as folder:
        cell_overhead(folder)
        built_in_overhead(folder)
        concurrency(folder)
