import csv
import io
import json

import pytest

from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat

TOKEN = "ghp_" + "a1B2" * 9
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
SECRETS = (TOKEN, "hunter2", "swordfish", "opensesame", "letmein", KEY_LINE)
LOGIN = tool("login", arguments=("user", "password"))


@pytest.fixture
def recording(data, home):
    traffic = Traffic([LOGIN, tool("query")], cwd=str(home / "shop"))
    traffic.call("login", {"user": "ada", "password": "hunter2"}, f"Bearer {TOKEN} saved in {home}/shop")
    traffic.call("query", {"table": "user"}, "no such table", error=True)
    rows = {"credentials": {"pin": "swordfish"}, "env": [{"name": "API_KEY", "value": "opensesame"}]}
    rows |= {"address": {"street": "Elm Row"}, "card": 4111111111111111, "town": "Orléans"}
    traffic.call("query", {"table": "users"}, json.dumps(rows, indent=1))
    for line in (
        "DB_PASSWORD=letmein",
        "-----BEGIN PRIVATE KEY-----",
        KEY_LINE,
        "-----END PRIVATE KEY-----",
        "bye",
    ):
        traffic.raw("e", line)
    return traffic.save(data)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def calls_of(*paths):
    (session,) = json.loads(run("report", "--json", *paths).stdout)["sessions"]
    return session, [(call["tool"], call["outcome"], call["retry_of"]) for call in session["calls"]]


def test_rows_agree_with_the_report(mcpwatch, recording, tmp_path):
    reported = calls_of()[0]["calls"]
    mcpwatch("export", "-o", "calls é.JSONL")
    lines = [json.loads(line) for line in (tmp_path / "calls é.JSONL").read_bytes().splitlines()]
    assert [{key: line[key] for key in call} for line, call in zip(lines, reported, strict=True)] == reported
    assert lines[1]["arguments"] == {"table": "user"}
    rows = rows_of(mcpwatch("export").stdout)
    assert [(row["outcome"], row["retry_of"], row["first_attempt_ok"]) for row in rows] == [
        ("ok", "", "true"),
        ("error", "", "false"),
        ("ok", "1", ""),
    ]
    assert rows[1]["result"] == "no such table"
    assert "result" not in rows_of(run("export", "--no-payloads").stdout)[0]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "recording"])
def test_secrets_are_redacted_by_default_and_more_by_option(recording, home, kind):
    plain = run("export", "--format", kind).stdout
    assert [each for each in (*SECRETS, str(home)) if each in plain] == []
    assert all(each in plain for each in ("ada", "Elm Row", "4111", "ans", "~/shop"))
    options = ["--redact-key", "Address", "--redact-pattern", r"\d{16}", "--redact-pattern", "Orléans"]
    strict = run("export", "--format", kind, *options).stdout
    assert [each for each in ("Elm Row", "4111111111111111", "Orl") if each in strict] == []
    assert "hunter2" in run("export", "--format", kind, "--no-redact").stdout


@pytest.mark.parametrize(
    "cell", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "＝1", "a;=1", "\x1b[2J"]
)
def test_cells_never_become_formulas(data, cell):
    Traffic(arm=cell).call(cell, {}, cell).save(data)
    text = run("export").stdout
    (row,) = list(csv.reader(io.StringIO(text)))[1:]
    assert not any(each.lstrip().startswith(tuple("=+-@＝")) for each in row)
    assert ";" not in cell or f'"{cell}"' in text
    assert "\x1b" not in text


def test_odd_text_survives(data):
    text = "\ud800 \u2028 " + "x" * 40_000
    Traffic().call("a", {}, text).save(data)
    (line,) = run("export", "--format", "jsonl").stdout.splitlines()
    assert json.loads(line)["result"] == text
    assert rows_of(run("export").stdout)[0]["result"].endswith("more characters]")


@pytest.mark.parametrize(
    "options", [[], ["--redact-key", "name", "--redact-key", "id", "--redact-pattern", "[0-9]"]]
)
def test_a_shared_recording_reads_like_the_original(recording, tmp_path, options):
    before = recording.read_bytes()
    run("export", "-o", "shared.mcpwatch", *options)
    (original, calls), (shared, shared_calls) = calls_of(recording), calls_of("shared.mcpwatch")
    assert shared_calls == calls
    assert options or shared["menu"]["tokens"] == original["menu"]["tokens"]
    header = json.loads((tmp_path / "shared.mcpwatch").read_text().splitlines()[0])
    assert (header["cwd"], header["pid"]) == ("shop", None)
    assert recording.read_bytes() == before


def test_several_servers_go_to_a_folder_and_stay_one_session(data):
    for server in ("db", "git"):
        Traffic(server=server, group="one").call("ping", {}).save(data)
    assert "Name a folder" in run("export", "-o", "x.mcpwatch", status=2).stderr
    run("export", "--format", "recording", "-o", "out")
    assert len(calls_of("out")[1]) == 2


def test_other_conversations_are_left_out(data):
    traffic = Traffic(client="codex-mcp-client")
    traffic.call("a", {"about": "work"}, "fine", meta={"threadId": "1"})
    path = (
        traffic.call("a", {"about": "diary"}, "private", meta={"threadId": "2"}).raw("e", "diary").save(data)
    )
    shared = run("export", path.stem, "--format", "recording").stdout
    assert "work" in shared
    assert "diary" not in shared
    assert "private" not in shared


def test_transcripts_export_their_calls(home):
    ClaudeCodeChat().call("db", "login", {"password": "hunter2"}, "in").finish().save(home)
    assert rows_of(run("export").stdout)[0]["arguments"] == '{"password":"[masked]"}'
    assert "no recording to share" in run("export", "-o", "x.mcpwatch", status=2).stderr


def test_bad_input_is_named_and_nothing_is_lost(recording):
    before = recording.read_bytes()
    for arguments, said in (
        (["-o", recording], "is what is being exported"),
        (["-o", recording.parent, "--format", "recording"], "is what is being exported"),
        (["-o", "calls.txt"], "Choose with --format"),
        (["-o", "nowhere/calls.csv"], "Cannot write"),
        (["--redact-pattern", "("], "not a regular expression"),
        (["--follow"], "needs --otlp"),
        (["--otlp", "localhost"], "takes the URL"),
    ):
        assert said in run("export", *arguments, status=2).stderr
    assert recording.read_bytes() == before
