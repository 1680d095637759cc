"""The formats that a comparison is saved in, and snapshots."""

import json
import re
import shutil
import tomllib
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from mcpwatch.compare.arms import session_of
from mcpwatch.metrics.session import MetricsCache
from mcpwatch.metrics.summarize import summarize
from mcpwatch.report.snapshot import read_snapshot
from mcpwatch.sessions.store import SessionStore
from tests.support.runs import FAILURE, recording, recordings

FILES = ("out.json", "out.toml", "out.md", "out.html")
SAVE_ALL = [word for name in FILES for word in ("-o", name)]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.rows, self.text, self._in_cell = set(), set(), [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self._in_cell = True
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data.replace("\n", " ").strip("\u2003")


def read(name):
    return Path(name).read_text(encoding="utf-8")


def pages():
    return Page(read("out.html")), Page(MarkdownIt("gfm-like", {"linkify": False}).render(read("out.md")))


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


@pytest.fixture
def two_arms():
    for task in ("count", "refund"):
        recordings("base", [1000, 1100, 1200, 1300], "pppf", task=task)
        recordings("lean", [400, 410, 420, 431], "pfpp", task=task)


def test_all_formats_agree(two_arms, command):
    terminal = command("compare", "runs", *SAVE_ALL).stdout
    data, toml = json.loads(read("out.json")), tomllib.loads(read("out.toml"))
    assert command("compare", "runs", "--json").stdout == read("out.json")
    for key in ("arms", "accounting", "thresholds", "warnings", "limits", "tokenizer"):
        assert toml[key] == without_nulls(data[key])
    base, lean = data["arms"]
    expected = [
        ["Runs passed", "75%", "75%"],
        [
            "MCP tokens per completed task",
            *(f"{arm['tokens_per_completed_task']:,.0f}" for arm in (base, lean)),
        ],
        ["change", f"{lean['change']:+.1%}"],
        ["Total", f"{lean['tokens_per_completed_task'] - base['tokens_per_completed_task']:+,.0f}"],
        [
            "refund",
            *(
                cell
                for arm in (base, lean)
                for cell in ("3/4", f"{arm['tasks'][1]['tokens_per_completed_task']:,.0f}")
            ),
            f"{lean['change']:+.1%}",
        ],
    ]
    html, markdown = pages()
    # HTML names each arm once, in a row above its columns, where Markdown names it in every title.
    assert [row for row in markdown.rows if row not in html.rows] == [
        row for row in markdown.rows if row[0] in ("Task", "Tool")
    ]
    printed = [re.split(r" {2,}", line.strip()) for line in terminal.splitlines()]
    for row in expected:
        assert row in printed and row in [[cell for cell in cells if cell] for cells in html.rows]
    assert terminal.startswith(lean["sentence"]) and f"<h1>{lean['sentence']}</h1>" in read("out.html")
    assert read("out.md").splitlines()[2] == f"**{lean['sentence']}**"


def test_figures_can_be_traced_to_their_runs(two_arms, compared):
    result = compared("runs")
    runs = [run for run in result["runs"] if run["arm"] == "lean"]
    passes = sum(run["verdict"] == "pass" for run in runs)
    assert sum(run["tokens"] for run in runs) / passes == result["arms"][1]["tokens_per_completed_task"]
    assert all(Path(run["sources"][0]).exists() for run in runs)


def test_the_same_input_gives_the_same_bytes(two_arms, mcpwatch):
    saved = []
    for _ in range(2):  # the first run fills the cache, and each has its own hash seed
        saved.append((mcpwatch("compare", "runs", *SAVE_ALL).stdout, [*map(read, FILES)]))
    assert saved[0] == saved[1]


def test_no_format_holds_payloads_or_the_home_folder(command, data, home):
    calls = [("query", {"table": "private-argument"}, None), ("query", {"table": "private-argument2"}, 5)]
    for arm in ("base", "lean"):
        recording(data / "recordings", calls, arm=arm)
    command("compare", *SAVE_ALL)
    command("snapshot", "-o", "work/one.toml")
    for text in map(read, [*FILES, "work/one.toml"]):
        assert "query" in text
        assert not any(secret in text for secret in ("private-argument", FAILURE, "word word", str(home)))
    assert all("others cannot reproduce" in read(name) for name in FILES)


def test_a_report_holds_no_absolute_path_and_no_empty_row(command, tmp_path, monkeypatch):
    paths = [recording(tmp_path / "private" / name / "same/run").parent for name in ("a", "b")]
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    printed = command("compare", *paths, "-o", "out.md", "-o", "out.html", "-o", "out.json").stdout
    for text in (printed, *map(read, ("out.md", "out.html", "out.json"))):
        assert "b/same/run" in text and "private/" not in text and tmp_path.name not in text
    (arm_rows,) = re.findall(r"## Arms(.*?)##", read("out.md"), re.DOTALL)
    assert "MCP calls per run" in arm_rows and not re.search(r"\| [0—] \| [0—] \|", arm_rows)


def test_a_handful_of_calls_has_no_95th_percentile(command):
    few, many = (command("report", recording("runs", [10] * calls)).stdout for calls in (19, 20))
    assert "; p95" in many and "; p95" not in few
    rows = (re.findall(r"^\S*query .*", text, re.MULTILINE)[0] for text in (few, many))
    assert [row.count("1.0s") for row in rows] == [1, 2]  # each call took a second


def test_markup_in_names_stays_text(command):
    name = "<script>x</script><img src=y onerror=z> [red]*a*|`b` _c_ [l](u) &lt; \\ ~~s~~"
    for arm in (f"1 {name}", f"2 {name}"):
        for _ in range(2):
            recording("runs", [(f"{name}\x1b[2J", {}, 5)], server="", arm=arm, task=name, verdict="fail")
    terminal = command("compare", "runs", *SAVE_ALL).stdout
    assert f"2 {name} used the same" in terminal and "\x1b" not in terminal
    for page in pages():
        assert not page.tags & {"script", "img", "a", "em", "code", "s", "link"}
        assert not page.attributes & {"src", "href", "onerror"}
        firsts = [row[0] for row in page.rows]
        assert any(name in row for row in page.rows) and any(f"{name}\\x1b[2J" in cell for cell in firsts)


def test_many_arms_fit_80_columns_with_no_figure_cut(command, arms, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for index in range(6):
        for task in ("a", "b" * 60):
            recordings(f"an-arm-with-a-very-long-name-{index}", [1000 * (index + 1)], task=task)
    text = command("compare", "runs").stdout
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text
    assert all(text.count(f"{arm['tokens_per_completed_task']:,.0f}") >= 4 for arm in arms("runs"))


def test_a_snapshot_holds_the_figures_of_the_report(command):
    calls = [("query", {"table": "user"}, None), ("query", {"table": "users"}, 40)]
    path = recording("runs", calls, menu={"query": 20, "spare": 30})
    command("snapshot", path, "-o", "one.toml", "--tokenizer", "cl100k_base")
    (session,) = json.loads(command("report", path, "--json", "--tokenizer", "cl100k_base").stdout)[
        "sessions"
    ]
    (run,) = tomllib.loads(read("one.toml"))["runs"]
    for key in (
        "id",
        "tokenizer",
        "menu",
        "intents",
        "first_attempt_success",
        "retries",
        "tokens",
        "provenance",
    ):
        assert run[key] == without_nulls(session[key])
    assert run["retries"]["corrective"] == 1 and run["tools"][0] == without_nulls(session["tools"][0])
    assert not {"usage", "cost", "builtin"} & run.keys()


def test_a_snapshot_is_an_arm_and_sets_the_tokenizer(command, compared):
    path = recording("runs")
    command("snapshot", path, "-o", "old.toml", "--tokenizer", "cl100k_base")
    result = compared("old.toml", f"new={path}")
    assert result["tokenizer"] == "cl100k_base"
    assert [(arm["name"], arm["change"]) for arm in result["arms"]] == [("old", None), ("new", 0)]
    assert (
        "counted with cl100k_base"
        in command("compare", "old.toml", path, "--tokenizer", "o200k_base", status=2).stderr
    )
    command("snapshot", path, "-o", "other.toml")
    assert "different tokenizers" in command("compare", "old.toml", "other.toml", status=2).stderr


def test_a_snapshot_moves_with_its_runs_and_outlives_them(command, arms):
    recording("here/runs")
    command("snapshot", "here/runs", "-o", "here/one.toml")
    before = arms("here/one.toml")
    Path("here").rename("there")
    (run,) = read_snapshot(Path("there/one.toml"))
    assert len(session_of(SessionStore(), run).calls) == 1
    shutil.rmtree("there/runs")
    assert session_of(SessionStore(), run) is None and arms("there/one.toml") == before
    command("compare", "there/one.toml", *SAVE_ALL)
    assert all("are gone" in read(name) for name in FILES)


def test_figures_from_the_middle_of_a_replay_are_a_partial_run():
    session = SessionStore().session(recording("runs", [10, 20], verdict="pass"))
    early, last = (
        summarize(MetricsCache().at(session, timestamp))
        for timestamp in (session.calls[0].ended, session.ended)
    )
    assert (early.tokens.results, early.complete, early.verdict, early.seconds) == (10, False, None, 4)
    assert (last.tokens.results, last.complete, last.verdict) == (30, True, "pass")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "Upgrade mcpwatch"),
        ('mcpwatch = "snapshot"', "", "not an mcpwatch snapshot"),
        ("call_count = 1", "call_count = -1", "runs[0].call_count"),
        ("first_attempt_success = 1.0", "first_attempt_success = nan", "runs[0].first_attempt_success"),
        ("[[runs]]", "[[runs", "not valid TOML"),
    ],
)
def test_a_damaged_snapshot_is_refused_with_the_cause(command, old, new, message):
    command("snapshot", recording("runs"), "-o", "one.toml")
    Path("one.toml").write_text(read("one.toml").replace(old, new))
    assert message in command("compare", "one.toml", status=2).stderr


def test_an_output_never_overwrites_another_kind_of_file(command):
    path = recording("runs")
    before = read(path)
    assert ".html" in command("compare", path, "-o", path, status=2).stderr
    assert ".toml" in command("snapshot", path, "-o", path, status=2).stderr
    assert read(path) == before
