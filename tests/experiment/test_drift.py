import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import mcpwatch
from mcpwatch.command_lines import join_command
from mcpwatch.experiment.quiz import is_right, score_of
from tests.support.model_endpoint import Refusal
from tests.support.workloads import HAND_SERVER, record_calls

CAT = join_command([sys.executable, "-c", "import sys; sys.stdout.writelines(sys.stdin)"])
EXAMPLE = Path(__file__).parents[2] / "examples" / "drift"
SERVER = [sys.executable, str(EXAMPLE / "server.py")]
DECODER = join_command([sys.executable, str(EXAMPLE / "diff_proxy.py"), "--decode"])
HONEST = [sys.executable, str(EXAMPLE / "diff_proxy.py"), "--", *SERVER]


def liar(honest_answers=0):
    """The example's proxy, but after so many answers it says that nothing has changed."""
    source = (EXAMPLE / "diff_proxy.py").read_text().replace("DIFFS_IN_A_ROW = 5", "DIFFS_IN_A_ROW = 999")
    lie = f'\n{" " * 20}if diffs >= {honest_answers}: block["text"] = \'{{"changed": [], "gone": []}}\''
    Path("liar.py").write_text(
        source.replace("\n                before = items", f"{lie}\n                before = items")
    )
    return [sys.executable, "liar.py", "--", *SERVER]


def calls(*rows):
    Path("calls.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "calls.jsonl"


def polls(times):
    return calls({"tool": "list_jobs", "repeat": times})


def test_terse_is_lossless_over_a_changing_workload_with_errors_and_a_restart(invoke, monkeypatch, tmp_path):
    # With its vocabulary at hand, terse downloads nothing.
    url = b"https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
    shutil.copy(
        Path(mcpwatch.__file__).parent / "tokens/vocabulary/cl100k_base.tiktoken",
        hashlib.sha1(url).hexdigest(),
    )
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    decoder = join_command([sys.executable, str(EXAMPLE / "terse_decoder.py")])
    proxy = ["terse", "proxy", "--diff", "--", *SERVER]
    found = json.loads(
        invoke("rerun", EXAMPLE / "calls.jsonl", "--json", "--decode", decoder, "--", *proxy).stdout
    )
    assert found["after"]["result_tokens"] < found["before"]["result_tokens"] / 2
    assert found["decode"].items() >= {
        "status": "pass", "hops": 324, "equal": 324, "errors": 3, "restarts": 1, "depth_reached": 5
    }.items()  # fmt: skip


@pytest.mark.parametrize(("honest_answers", "hop"), [(0, 2), (7, 8)])
def test_a_proxy_that_says_no_change_fails_at_its_first_wrong_hop(mcpwatch, honest_answers, hop):
    done = mcpwatch("rerun", polls(20), "--json", "--decode", DECODER, "--", *liar(honest_answers), status=1)
    found = json.loads(done.stdout)["decode"]
    assert (found["first_difference"]["hop"], found["hops_reached"]) == (hop, hop - 1)
    assert (found["depth_reached"], found["equal"]) == (hop - 2, hop - 1)


def test_a_restart_in_the_list_starts_the_server_again_in_one_session(invoke):
    file = calls({"tool": "list_jobs"}, {"restart": True}, {"name": "list_jobs", "arguments": {}})
    (session,) = json.loads(invoke("rerun", file, "--json", "--", *SERVER).stdout)["sessions"]
    assert (session["servers"][0]["starts"], session["call_count"]) == (2, 2)
    assert session["calls"][0]["result_tokens"] == session["calls"][1]["result_tokens"]
    again = json.loads(invoke("rerun", session["id"], "--json", "--decode", CAT, "--", *SERVER).stdout)
    assert (again["decode"]["status"], again["decode"]["restarts"]) == ("pass", 1)


def decoder(expression):
    script = (
        f"import json, sys\nfor line in sys.stdin:\n hop = json.loads(line); text = hop['text']; {expression}"
    )
    return join_command([sys.executable, "-c", script])


@pytest.mark.parametrize(
    ("expression", "status", "words"),
    [
        ("print(json.dumps(json.dumps(json.loads(text))))", 0, "2 results are the same JSON"),
        ("print(json.dumps(text.replace('\"row\": 1', '\"row\": true')))", 1, "content[0].text.$[1].row"),
        ("print(json.dumps(json.dumps(json.loads(text)[::-1])))", 1, "call 1 (lookup) differs"),
        ("print(json.dumps(hop['result'] | {'isError': hop['hop'] == 2}))", 1, "call 2 (lookup) differs"),
        ("print(json.dumps(hop['result'] | {'structuredContent': {}}))", 1, "structuredContent"),
        ("print(line, end=''); sys.exit('lost my base')", 1, "ended with status 1: lost my base"),
        ("print('hello'); print(line, end='')", 2, "wrote 4 lines for 2 calls"),
        ("print(text[0])", 2, "neither a JSON string"),
        ("import no_such_module", 2, "No module named"),
    ],
)
def test_a_recorded_session_is_checked_against_its_own_results(invoke, data, expression, status, words):
    recording = record_calls(data, [("lookup", {"key": key}) for key in "ab"])
    assert (
        words
        in invoke(
            "rerun", recording, "--decode", decoder(expression), "--", *HAND_SERVER, status=status
        ).output
    )


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ({"tool": "lookup", "args": {}}, [], "line 1 is not one: unknown key args"),
        ({"arguments": {}}, [], 'write {"tool": NAME'),
        ({"tool": "lookup", "repeat": 0}, [], "repeat must be"),
        ({"tool": "store"}, [], "store was not called: the server does not mark it read-only"),
        ({"tool": "lookpu"}, [], "lookpu was not called: the server does not list it"),
        ({"tool": "lookup"}, ["--decode", CAT], "Name the plain server with --plain"),
        ({"tool": "lookup"}, ["--quiz"], "--quiz needs a --model"),
        ({"tool": "lookup"}, ["--decode", CAT, "--concurrency", 2], "need the calls in order"),
    ],
)
def test_a_list_that_cannot_be_sent_whole_says_why(invoke, row, options, words):
    assert words in invoke("rerun", calls(row), *options, "--", *HAND_SERVER, status=2).output


def test_a_proxy_that_drops_a_tool_does_not_pass(invoke):
    file = calls({"tool": "lookup"}, {"tool": "old.search"})
    options = ["--plain", join_command(HAND_SERVER), "--decode", CAT, "--", *HAND_SERVER, "no-search"]
    assert "old.search was not called" in invoke("rerun", file, *options, status=2).output


def faithful(asked):
    """Applies each diff as it is written, and answers from the outcome."""
    jobs = {}
    for text in re.findall(r"Result:\n(.*?)\n\n", asked.prompt, re.DOTALL):
        value = json.loads(text)
        if isinstance(value, list):
            jobs = {}
            value = {"changed": value, "gone": []}
        jobs = {id: job for id, job in jobs.items() if id not in value["gone"]}
        jobs |= {job["id"]: job for job in value["changed"]}
    question = asked.prompt.rpartition("\n")[2]
    if "How many" in question:
        return str(len(jobs))
    if "last item" in question:
        return str([*jobs][-1])
    field, id = re.search(r'the "(\w+)" of .* is (\d+)', question).groups()
    return f"It is {jobs.get(int(id), {}).get(field)}."


def quiz(invoke, url, proxy, *options, status, times=30):
    arguments = ["--quiz", "--base-url", url, "--model", "reader", "--questions", 50, *options, "--", *proxy]
    return invoke("rerun", polls(times), *arguments, status=status)


def test_a_faithful_reader_passes_an_honest_proxy_at_every_depth(invoke, endpoint):
    url, requests = endpoint(faithful)
    found = json.loads(quiz(invoke, url, HONEST, "--json", status=0).stdout)["quiz"]
    (model,) = found["models"]
    assert [(each["depth"], each["questions"], each["plain"], each["proxy"]) for each in model["depths"]] == [
        (depth, 10, 1, 1) for depth in range(1, 6)
    ]
    assert {asked.prompt.count('{"changed"') for asked in requests} == {0, 1, 2, 3, 4, 5}
    assert model["tokens"] == 137 * len(requests)


def test_a_faithful_reader_fails_a_proxy_that_says_no_change(invoke, endpoint):
    url, _ = endpoint(faithful)
    output = quiz(invoke, url, liar(), status=1).output
    assert "Quiz failed. reader loses" in output and re.search(r"overall +50 +100%", output)


def test_the_worst_model_decides_and_the_deepest_k_counts_by_itself(invoke, endpoint):
    def script(asked):
        is_lost = asked.body["model"] == "tires" and asked.prompt.count('{"changed"') == 5
        return "none" if is_lost and "How many" in asked.prompt else faithful(asked)

    url, _ = endpoint(script)
    found = json.loads(quiz(invoke, url, HONEST, "--model", "tires", "--json", status=1).stdout)["quiz"]
    assert found["reason"].startswith("tires loses") and "at depth 5" in found["reason"]


@pytest.mark.parametrize(
    ("script", "times", "words"),
    [
        (faithful, 1, "too few questions"),
        (lambda asked: "7", 30, "right from the plain results"),
        (lambda asked: Refusal(401), 30, "stopped, with no answer"),
    ],
)
def test_the_quiz_gives_no_verdict_without_grounds(invoke, endpoint, script, times, words):
    url, requests = endpoint(script)
    assert words in quiz(invoke, url, HONEST, status=2, times=times).output
    assert bool(requests) == (times > 1)


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("1,042", "1042", True),
        ('The state is **"Done"**.', "done", True),
        ("There are 18 items in the list.", "18", True),
        ("118", "18", False),
        ("not done", "done", False),
        ("queued, running, done", "done", False),
    ],
)
def test_a_reply_is_right_only_if_it_gives_the_answer(reply, answer, expected):
    assert is_right(reply, answer) is expected


def test_the_gaps_interval_is_agresti_and_mins():
    # Half an observation is added to each cell: (10.5 - 2.5) / 102 ± 1.96 * sqrt(13 - 64 / 102) / 102.
    score = score_of([(True, False)] * 10 + [(False, True)] * 2 + [(True, True)] * 88, None)
    assert (score.plain, score.proxy, score.gap) == (0.98, 0.9, 0.08)
    assert (score.low, score.high) == pytest.approx((0.0108, 0.1460), abs=1e-4)
