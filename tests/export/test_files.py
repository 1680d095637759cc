import csv
import io
import json
from pathlib import Path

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
    mcpwatch("export", "--payloads", "-o", "calls é.JSONL")
    lines = [json.loads(line) for line in (tmp_path / "calls é.JSONL").read_bytes().splitlines()]
    assert [{key: line[key] for key in call} for line, call in zip(lines, reported, strict=True)] == reported
    assert lines[1]["arguments"] == {"table": "user"}
    rows = rows_of(mcpwatch("export", "--payloads").stdout)
    assert [(row["outcome"], row["retry_of"], row["first_attempt_ok"]) for row in rows] == [
        ("ok", "", "true"),
        ("error", "", "false"),
        ("ok", "1", ""),
    ]
    assert rows[1]["result"] == "no such table"
    assert "result" not in rows_of(run("export", "--no-payloads").stdout)[0]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "recording"])
def test_secrets_are_redacted_by_default_and_more_by_option(recording, home, kind):
    plain = run("export", "--payloads", "--format", kind).stdout
    assert [each for each in (*SECRETS, str(home)) if each in plain] == []
    assert all(each in plain for each in ("ada", "Elm Row", "4111", "ans", "~/shop"))
    options = ["--redact-key", "Address", "--redact-pattern", r"\d{16}", "--redact-pattern", "Orléans"]
    strict = run("export", "--payloads", "--format", kind, *options).stdout
    assert [each for each in ("Elm Row", "4111111111111111", "Orl") if each in strict] == []
    assert "hunter2" in run("export", "--payloads", "--format", kind, "--no-redact").stdout


@pytest.mark.parametrize(
    "cell", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "＝1", "a;=1", "\x1b[2J"]
)
def test_cells_never_become_formulas(data, cell):
    Traffic(arm=cell).call(cell, {}, cell).save(data)
    text = run("export", "--payloads").stdout
    (row,) = list(csv.reader(io.StringIO(text)))[1:]
    assert not any(each.lstrip().startswith(tuple("=+-@＝")) for each in row)
    assert ";" not in cell or f'"{cell}"' in text
    assert "\x1b" not in text


def test_odd_text_survives(data):
    text = "\ud800 \u2028 " + "x" * 40_000
    Traffic().call("a", {}, text).save(data)
    (line,) = run("export", "--payloads", "--format", "jsonl").stdout.splitlines()
    assert json.loads(line)["result"] == text
    assert rows_of(run("export", "--payloads").stdout)[0]["result"].endswith("more characters]")


@pytest.mark.parametrize(
    "options", [[], ["--redact-key", "name", "--redact-key", "id", "--redact-pattern", "[0-9]"]]
)
def test_a_shared_recording_reads_like_the_original(recording, tmp_path, options):
    before = recording.read_bytes()
    run("export", "--payloads", "-o", "shared.mcpwatch", *options)
    (original, calls), (shared, shared_calls) = calls_of(recording), calls_of("shared.mcpwatch")
    assert shared_calls == calls
    assert options or shared["menu"]["tokens"] == original["menu"]["tokens"]
    header = json.loads((tmp_path / "shared.mcpwatch").read_text().splitlines()[0])
    assert (header["cwd"], header["pid"]) == ("shop", None)
    assert recording.read_bytes() == before


def test_several_servers_go_to_a_folder_and_stay_one_session(data):
    for server in ("db", "git"):
        Traffic(server=server, group="one").call("ping", {}).save(data)
    assert "Name a folder" in run("export", "--payloads", "-o", "x.mcpwatch", status=2).stderr
    run("export", "--payloads", "--format", "recording", "-o", "out")
    assert len(calls_of("out")[1]) == 2


def test_other_conversations_are_left_out(data):
    traffic = Traffic(client="codex-mcp-client")
    traffic.call("a", {"about": "work"}, "fine", meta={"threadId": "1"})
    path = (
        traffic.call("a", {"about": "diary"}, "private", meta={"threadId": "2"}).raw("e", "diary").save(data)
    )
    shared = run("export", "--payloads", path.stem, "--format", "recording").stdout
    assert "work" in shared
    assert "diary" not in shared
    assert "private" not in shared


def test_so_are_their_progress_logs_and_continuations(data):
    traffic = Traffic(client="codex-mcp-client")
    for thread, about in (("1", "work"), ("2", "diary")):
        call = {
            "name": "a",
            "arguments": {"about": about},
            "_meta": {"threadId": thread, "progressToken": thread},
        }
        traffic.ask("tools/call", call, {"resultType": "input_required", "requestState": about})
        traffic.send("tools/call", call | {"requestState": about})
        for method, params in (
            ("progress", {"progressToken": thread, "progress": 1, "message": f"reading {about}"}),
            ("message", {"level": "info", "data": about}),
        ):
            traffic.raw("s", {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})
        traffic.raw("s", {"jsonrpc": "2.0", "id": traffic.id, "result": {"content": []}})
    run("export", "--payloads", traffic.save(data).stem, "-o", "shared.mcpwatch")
    shared = Path("shared.mcpwatch").read_text()
    assert "reading work" in shared
    assert "diary" not in shared
    assert calls_of("shared.mcpwatch")[1] == [("a", "ok", None)]


def test_transcripts_export_their_calls(home):
    ClaudeCodeChat().call("db", "login", {"password": "hunter2"}, "in").finish().save(home)
    assert rows_of(run("export", "--payloads").stdout)[0]["arguments"] == '{"password":"[masked]"}'
    assert "no recording to share" in run("export", "--payloads", "-o", "x.mcpwatch", status=2).stderr


def test_bad_input_is_named_and_nothing_is_lost(recording):
    before = recording.read_bytes()
    for arguments, said in (
        (["-o", recording], "is what is being exported"),
        (["-o", recording.parent, "--format", "recording"], "is what is being exported"),
        (["-o", "calls.txt"], "Choose with --format"),
        (["-o", "nowhere/calls.csv"], "Cannot write"),
        (["--redact-pattern", "("], "not a regular expression"),
        (["--follow"], "needs --otlp"),
        (["--otlp", "localhost"], "cannot go with --payloads"),
    ):
        assert said in run("export", "--payloads", *arguments, status=2).stderr
    assert "takes the URL" in run("export", "--otlp", "localhost", status=2).stderr
    assert recording.read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        "mysql --password hunter2 -h db",
        '["--token", "hunter2"]',
        "curl -u ada:hunter2 host",
        "<password>hunter2</password>",
        "'password' => 'hunter2'",
        "password: |\n  first\n  hunter2\nnext: 1",
        "env:\n  - name: API_KEY\n    value: hunter2",
        '{"a": 1}\n{"name": "API_KEY", "value": "hunter2"}',
        'Found:\n{"address": {"street": "hunter2", "rooms": [1, 2]}}',
        "{'credentials': {'pin': 'hunter2'}}",
        "postgres://ada:a@hunter2@db/shop",
        "Server=db;Pwd=hunter2;",
        "AccountName=a;AccountKey=hunter2==;",
        "MYSQL_PWD=hunter2",
        "::set-output name=token::hunter2",
        "https://hooks.slack.com/services/T0/B0/hunter2",
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES,0\n\nhunter2\n-----END",
        "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nhunter2\n-----END",
        '{"pa\\u0073sword": "hunter2"}',
        '{"url": "redis:\\/\\/:hunter2@cache"}',
        '{"api\\tkey": "hunter2"}',
        "C:\\bearer hunter2hunter2",
    ],
)
def test_the_usual_secrets_are_hidden_at_any_depth_of_json(data, text):
    traffic = Traffic()
    for _depth in range(3):
        traffic.call("a", {"text": text}, text)
        text = json.dumps({"text": text})
    traffic.save(data)
    for kind in ("csv", "recording"):
        assert (
            "hunter2" not in run("export", "--payloads", "--format", kind, "--redact-key", "address").stdout
        )


def test_ordinary_text_is_exported_as_it_is(data):
    text = (
        "Bearer authentication: use --token to sign in, or the <token> element.\n"
        "def check(token: str): return token == other\n"
        "docker run -u 1000:1000 https://host:80?from=ada@example.com\n"
        "- name: COLOUR\n  value: red"
    )
    Traffic().call("a", {}, text).save(data)
    assert rows_of(run("export", "--payloads").stdout)[0]["result"] == text


def test_a_result_under_a_raised_limit_is_exported_whole(data):
    listed = tool("dump", _meta={"anthropic/maxResultSizeChars": 100_000})
    rows = {"rows": "ab " * 20_000}
    Traffic([listed], client="claude-code").call("dump", {}, structuredContent=rows).save(data)
    assert json.loads(json.loads(run("export", "--payloads", "--format", "jsonl").stdout)["result"]) == rows
