import csv
import json
import re
import sys
from pathlib import Path

import pytest

from mcpwatch.experiment.plan import Expected
from mcpwatch.experiment.plan_file import read_experiment
from mcpwatch.experiment.scoring import says, scores_in
from tests.experiment.test_run import EXAMPLES, RESULTS, SLEEPER, experiment, is_gone, listed, python, record
from tests.support.records import eventually
from tests.support.systems import IS_WINDOWS

COUNT_RUNS = "note('ran')"


def times_run():
    return Path("ran").read_text().count("\n")


@pytest.mark.parametrize(
    ("answer", "wanted", "is_said"),
    [
        ("The total is **1,042**.", "1042", True),
        ("It costs $12.50", "12.5", True),
        ("42.0", "42", True),
        ("New\n YORK", "new york", True),
        ("sku-42", "42", True),
        ("1,2,3", "2", True),
        ("142", "42", False),
        ("-42", "42", False),
        ("42.5", "42", False),
        ("3.42", "42", False),
        ("1,042", "42", False),
        ("1.20.3", "1.2.3", False),
        ("nobody", "no", False),
    ],
)
def test_an_answer_is_found_only_as_whole_words_and_numbers(answer, wanted, is_said):
    assert says(answer, wanted) is is_said


def test_only_finite_numbers_of_the_last_object_are_scores():
    output = '{"old": 1}\n{"recall": 0.5, "exact": true, "why": "x", "bad": NaN}\n{broken\ndone'
    assert scores_in(output) == {"recall": 0.5, "exact": 1.0}


def test_a_task_states_its_answer_and_its_calls_with_no_script(invoke):
    rows = csv.DictReader((EXAMPLES / "scripted/warehouse/stock.csv").read_text().splitlines())
    total = sum(int(row["quantity"]) for row in rows)
    file = Path(experiment())
    Path("tasks.csv").write_text(
        "Name;Prompt;Answer;Must call;must_not_call;max_calls;notes\n"
        f"right;go;{total};stock.list_*;delete*;9;fine\nwrong;go;{total + 1};;;;\n"
        "lazy;go;;get_price;;;\nnosy;go;;;list_stock;;\nbusy;go;;;;1;\n"
    )
    head = file.read_text().partition("[tasks.t]")[0]
    file.write_text(f'{head}[tasks.all]\nfile = "tasks.csv"\nfixture = "scripted/warehouse"\n')
    invoke("run", file, "--yes")
    assert {row["task"]: row["verdict"] for row in listed()} == {
        "right": "pass",
        **dict.fromkeys(("wrong", "lazy", "nosy", "busy"), "fail"),
    }
    assert record("a/lazy/run-1")["note"] == "get_price was not called"
    assert record("a/nosy/run-1")["note"] == "stock.list_stock was called"
    assert "over the limit of 1" in record("a/busy/run-1")["note"]


def tasks_in(name, text):
    Path(name).write_text(text, encoding="utf-8")
    Path("x.toml").write_text(f'tasks = "{name}"\n[agent]\ncommand = "{{python}}"\n[arms.a]\n')
    return "x.toml"


def test_tasks_come_from_json_lines():
    text = '\ufeff{"id": 7, "question": "a", "answer": [1, "b"]}\r\n# more\r\n{"prompt": "c", "max_calls": 0, "x": 1}'
    first, second = read_experiment(Path(tasks_in("t.jsonl", text))).tasks.values()
    assert (first.name, first.prompt, first.expected) == ("7", "a", Expected(["1", "b"]))
    assert (second.name, second.expected) == ("task-2", Expected(max_calls=0))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.csv", "prompt,anwser\na,b", "line 2: anwser is not a key of a task. Did you mean answer?"),
        ("t.csv", "prompt,max_calls\na,few", "line 2: task.max_calls must be a whole number"),
        ("t.csv", "prompt;timeout\na;1.200", "line 2: the timeout 1.200 could be a decimal"),
        ("t.csv", "prompt,answer\na, b,c", "line 2: there are more cells"),
        ("t.csv", "name,prompt\nA,x\na,y", "line 3: task is called a, as another"),
        ("t.csv", "name,prompt\n../up,x", "line 2: task.name may hold only"),
        ("t.csv", "text\na", "no header row with the column prompt"),
        ("t.csv", "prompt\n", "lists no tasks"),
        ("t.jsonl", '{"prompt": "a"}\n{"prompt": }', "line 2: this is not JSON"),
        ("t.jsonl", '{"prompt": "a"}\n\n{"answer": 1}', "line 3: task.prompt is missing"),
    ],
)
def test_a_fault_in_a_tasks_file_is_named_by_its_line(invoke, name, text, words):
    assert words in invoke("run", tasks_in(name, text), "--yes", status=2).output


def test_kept_cells_are_scored_again_with_their_workspace_and_calls(invoke, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "dummy-0123456789")
    work = f"{COUNT_RUNS}; os.mkdir('d'); Path('d/new').write_text('made ' + os.environ['SHOP_TOKEN'])"
    work += "; os.remove('old')"
    work += "; os.link('d/new', 'link')" if IS_WINDOWS else "; os.symlink('d/new', 'link')"
    file = experiment(work, runs=2, scorer=["{python}", "{here}/score.py", "{calls}"])
    Path("scripted/warehouse/old").touch()
    Path("score.py").write_text("raise SystemExit(1)")
    invoke("run", file, "--yes")
    assert [row["verdict"] for row in listed()] == ["fail", "fail"]
    Path("score.py").write_text(
        "import json, os, sys\n"
        "assert open('link').read() == 'made [redacted]' and os.path.exists('stock.csv')\n"
        "assert not os.path.exists('old')\n"
        "first = json.load(open(sys.argv[1]))[0]\n"
        "assert first['tool'] == 'list_stock' and first['result'].startswith('sku')\n"
        "print(json.dumps({'offset': first['arguments']['offset'], 'recall': 0.75}))"
    )
    assert "2 cells will be scored again" in invoke("run", file, "--yes").output
    assert [row["verdict"] for row in listed()] == ["pass", "pass"]
    (session,) = json.loads(invoke("report", RESULTS / "a/t/run-2", "--json").stdout)["sessions"]
    assert (session["labels"]["verdict"], session["labels"]["scores"]) == (
        "pass",
        {"offset": 0, "recall": 0.75},
    )
    assert "scored again" not in invoke("run", file, "--yes").output
    assert times_run() == 2


def test_a_scorers_numbers_are_in_the_comparison_in_every_format(invoke):
    scorer = python("""print('{"recall": 0.%s}' % sys.argv[1])""", "{run}")
    printed = invoke("run", experiment(runs=2, arms="ab", scorer=scorer), "--yes").output
    assert re.search(r"Score: recall +0.15 +0.15", printed)
    invoke("compare", RESULTS, "-o", "kept.toml")
    arms = json.loads(invoke("compare", "kept.toml", "--json", "-o", "report.html").stdout)["arms"]
    assert [arm["scores"] for arm in arms] == [{"recall": pytest.approx(0.15)}] * 2
    assert "Score: recall" in Path("report.html").read_text()


def test_rescore_scores_unchanged_cells_and_runs_no_agent(invoke):
    invoke(
        "run",
        experiment(COUNT_RUNS, scorer=python("open(sys.argv[1])", "{here}/fine")),
        "--rescore",
        "--yes",
        status=2,
    )
    invoke("run", "x.toml", "--yes")
    Path("fine").touch()
    invoke(
        "run",
        experiment(COUNT_RUNS, runs=2, scorer=python("open(sys.argv[1])", "{here}/fine")),
        "--rescore",
        "--yes",
    )
    assert ([row["verdict"] for row in listed()], times_run()) == (["pass"], 1)


def with_arm(text, **options):
    file = Path(experiment(**options))
    file.write_text(file.read_text().replace("[arms.a]\n", f"[arms.a]\n{text}\n"))
    return file


def test_what_the_set_up_starts_lasts_until_after_the_tear_down(invoke):
    start = f"import subprocess; print(subprocess.Popen({SLEEPER}).pid, file=open(sys.argv[1], 'w'))"
    start += "; open('ready', 'w')"
    alive = "import psutil; os.chdir(sys.argv[1]); psutil.Process(int(open('pid').read()))"
    alive += "; print(%r, file=open('log', 'a'))"
    setup, teardown = python(start, "{here}/pid"), python(alive % "down", "{here}")
    arm = f"setup = {json.dumps(setup)}\nteardown = {json.dumps(teardown)}"
    scorer = python(alive % "scorer", "{here}")
    invoke("run", with_arm(arm, before="open('ready'); note('log', 'agent')", scorer=scorer), "--yes")
    assert Path("log").read_text().split() == ["agent", "scorer", "down"]
    eventually(lambda: is_gone(int(Path("pid").read_text())))


def test_a_set_up_that_fails_makes_the_cell_partial_and_is_still_torn_down(invoke):
    file = with_arm("setup = 'echo no db&& exit 3'\nteardown = 'echo x >{here}/down'", before=COUNT_RUNS)
    assert "the set-up exited with status 3: no db" in invoke("run", file, "--yes", status=2).output
    assert Path("down").exists() and not Path("ran").exists()
    assert [row["verdict"] for row in listed()] == ["partial"]


HTTP_SERVER = """
import json, os, runpy, sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
here, port = os.path.dirname(__file__), int(sys.argv[1])
print(os.getpid(), file=open(here + "/pids", "a"), flush=True)
sys.argv[1] = "csv"
answer = runpy.run_path(here + "/scripted/server.py")["answer"]
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode())
time.sleep(0.5)
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""


def test_each_cell_starts_its_own_http_server_and_waits_for_it(invoke):
    Path("web.py").write_text(HTTP_SERVER)
    command = json.dumps([sys.executable, "{here}/web.py", "{port}"])
    file = with_arm(
        f'servers.stock = {{ command = {command}, url = "http://127.0.0.1:{{port}}/mcp" }}', runs=2
    )
    invoke("run", file, "--yes", "--jobs", 2)
    assert [row["verdict"] for row in listed()] == ["pass", "pass"]
    pids = set(map(int, Path("pids").read_text().split()))
    assert len(pids) == 2 and all(map(is_gone, pids))
    Path("web.py").write_text("raise SystemExit('no such table')")
    assert "never listened on its port, and exited with status 1: no such table" in (
        invoke("run", file, "--yes", status=2).output
    )


def test_a_port_that_something_else_listens_on_is_not_measured(invoke, endpoint):
    url, requests = endpoint(lambda asked: "")
    file = with_arm(f'servers.stock = {{ command = "{{python}} -V", url = "{url}" }}')
    assert "is in use" in invoke("run", file, "--yes", status=2).output
    assert not requests
