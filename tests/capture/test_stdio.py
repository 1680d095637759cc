"""The stdio tee, through the installed command."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time
from subprocess import PIPE

import pytest

from mcpwatch.recording.format import CLIENT, MAGIC, SERVER
from mcpwatch.recording.liveness import is_live
from mcpwatch.recording.writer import Destination, Writer
from tests.support.command import MCPWATCH
from tests.support.records import all_written, eventually, written

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes")
ECHO = "while data := os.read(0, 65536): out.write(data); out.flush()"


def teed(script, *options):
    prelude = "import os, sys, signal, time; out = sys.stdout.buffer\n"
    return [MCPWATCH, "tee", *options, "--", sys.executable, "-S", "-c", prelude + script]


def relay(script, sent=b"", *options, **settings):
    return subprocess.run(teed(script, *options), input=sent, capture_output=True, timeout=60, **settings)


def start(script, *options):
    return subprocess.Popen(teed(script, *options), stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0)


def ping(tee):
    tee.stdin.write(b"ping\n")
    assert tee.stdout.readline() == b"ping\n"


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


TRAFFIC = {
    "70 KB": lambda: b"x" * 70_000 + b"\nsmall\n",
    "50 MB": lambda: b"x" * 50_000_000 + b"\nsmall\n",
    "odd bytes": lambda: b"\xff\xfe\x00\x1a\r\n\n\ttab\t\xe2\x80\xa8\nno final newline",
    "unknown fields": lambda: b'{ "id":1.0, "x":1e400,"params":{"_meta":{"progressToken":"\\u0041"}}}\n',
    "200,000 messages": lambda: b"".join(b'{"id":%d}\n' % n for n in range(200_000)),
}


@pytest.mark.parametrize("case", TRAFFIC)
def test_bytes_arrive_and_are_recorded_exactly(case, data):
    sent = TRAFFIC[case]()
    done = relay(ECHO, sent)
    recording = written(data)
    assert (done.returncode, done.stderr) == (0, b"")
    assert {done.stdout, recording.stream("c"), recording.stream("s")} == {sent}
    assert recording.parsed("end") == [{"status": 0, "by": "client"}]


def test_an_emoji_is_relayed_a_byte_at_a_time_and_recorded_whole(data):
    with start(ECHO) as tee:
        for byte in "🙂\n".encode():
            tee.stdin.write(bytes([byte]))
            assert tee.stdout.read(1) == bytes([byte])
    assert written(data).bodies("s") == ["🙂".encode()]


def test_each_message_is_recorded_before_the_one_it_causes(data):
    with start(ECHO) as tee:
        for _ in range(300):
            ping(tee)
    assert [record.kind for record in written(data).records] == ["c", "s"] * 300 + ["end"]


def test_a_request_is_recorded_while_it_waits(data):
    with start("print('up', flush=True); sys.stdin.read()") as tee:
        tee.stdout.readline()
        tee.stdin.write(b"waiting\n")
        eventually(lambda: written(data).bodies("c") == [b"waiting"])


def test_a_banner_and_a_flood_on_stderr_reach_the_client(data):
    done = relay(
        "out.write(b'Ready\\n'); sys.stderr.write('e' * 200_000); sys.stderr.flush()\n" + ECHO, b"1\n"
    )
    assert (done.stdout, done.stderr) == (b"Ready\n1\n", b"e" * 200_000)
    assert written(data).stream("e") == done.stderr


@pytest.mark.parametrize(("stream", "kind", "status"), [("stderr", "e", 1), ("stdout", "s", 7)])
def test_the_tee_exits_with_the_server_while_stdin_is_open(stream, kind, status, data):
    with start(f"sys.{stream}.buffer.write(b'last words\\n'); sys.exit({status})") as tee:
        assert tee.wait(20) == status
        assert getattr(tee, stream).read() == b"last words\n"
    assert written(data).bodies(kind) == [b"last words"]
    assert written(data).parsed("end") == [{"status": status, "by": "server"}]


def test_a_slow_client_still_gets_the_last_reply():
    with start("out.write(b'x' * 100_000)") as tee:
        time.sleep(0.6)
        assert len(tee.stdout.read()) == 100_000


@posix
def test_a_client_that_never_reads_can_still_stop_the_tee(data):
    with start("out.write(b'x\\n' * 50_000)") as tee:
        eventually(lambda: any(path.stat().st_size > 100_000 for path in data.glob("recordings/*")))
        time.sleep(0.2)
        tee.terminate()
        tee.wait(20)


@posix
def test_a_script_with_no_interpreter_line_runs(mcpwatch, tmp_path):
    script = tmp_path / "server"
    script.write_text('echo "$1"')
    script.chmod(0o700)
    assert mcpwatch("tee", "--", script, "a b").stdout == "a b\n"


def test_the_client_sees_the_server_close_its_stdout():
    with start("os.close(1); sys.stdin.read()") as tee:
        assert tee.stdout.read() == b""
        assert tee.poll() is None


@posix
@pytest.mark.parametrize(
    ("script", "status"), [("sys.exit(3)", 3), ("print(input(), flush=True); sys.stdin.read()", 0)]
)
def test_a_process_left_holding_the_pipes_does_not_hold_the_tee(script, status, tmp_path):
    leftover = "if not os.fork():\n while not os.path.exists('over'): time.sleep(0.01)\n os._exit(0)\n"
    with start(leftover + script) as tee:
        try:
            if status == 0:
                ping(tee)
                tee.stdin.close()
            assert tee.wait(20) == status
        finally:
            (tmp_path / "over").touch()


LAUNCHER = "os.fork() and os._exit(0)\ntime.sleep(0.5)\n" + ECHO


@posix
@pytest.mark.parametrize("ending", ["end of input", "signal"])
def test_a_server_that_its_launcher_left_in_the_background_is_relayed(ending, data):
    with start(LAUNCHER) as tee:
        for _ in range(2):
            ping(tee)
            time.sleep(0.3)
        tee.terminate() if ending == "signal" else tee.stdin.close()
        assert tee.wait(20) == 0
    assert written(data).bodies("s") == [b"ping"] * 2
    assert written(data).parsed("end") == [{"status": 0, "by": "client"}]


@posix
def test_a_background_server_answers_input_that_has_already_ended():
    assert relay(LAUNCHER, b"ping\n").stdout == b"ping\n"


@posix
@pytest.mark.parametrize(
    "setup", ["pass", "vars(fcntl).pop('F_SETSIG', None)"], ids=["native", "as on macOS"]
)
def test_killing_the_tee_ends_a_server_that_ignores_the_end_of_its_input(setup):
    program = [sys.executable, "-c", f"import fcntl; {setup}; from mcpwatch.__main__ import main; main()"]
    arguments = teed("print(os.getpid(), flush=True); time.sleep(60)")[1:]
    with subprocess.Popen([*program, *arguments], stdin=PIPE, stdout=PIPE) as tee:
        server = int(tee.stdout.readline())
        tee.kill()
        eventually(lambda: not is_running(server))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize("file_limit", ["unlimited", "4000"])
def test_a_line_larger_than_memory_is_relayed(file_limit, data):
    script = "for n in range(120): out.write(bytes([n + 32]) * 1_000_000)\nout.write(b'\\nsmall\\n')"
    limits = f'ulimit -d 100000; ulimit -f {file_limit}; exec "$@"'
    done = subprocess.run(
        ["sh", "-c", limits, "sh", *teed(script)], input=b"", capture_output=True, timeout=60
    )
    line = b"".join(bytes([n + 32]) * 1_000_000 for n in range(120))
    assert (done.returncode, done.stdout == line + b"\nsmall\n") == (0, True)
    assert len(list(data.glob("recordings/*"))) == 1
    if file_limit == "unlimited":
        assert (done.stderr, written(data).bodies("s") == [line, b"small"]) == (b"", True)
    else:
        assert done.stderr.count(b"\n") == done.stderr.count(b"cannot record") == 1
        assert not written(data).bodies("end")


@posix
def test_signals_reach_the_handlers_and_a_kill_leaves_no_orphan():
    script = (
        "for n in (2, 15): signal.signal(n, lambda n, _: os.write(1, b'%d\\n' % n))\n"
        "print(os.getpid(), flush=True)\n"
        "for _ in range(20_000): time.sleep(0.001)"
    )
    with start(script) as tee:
        server = int(tee.stdout.readline())
        for number in (signal.SIGINT, signal.SIGTERM) * 200:
            tee.send_signal(number)
            assert int(tee.stdout.readline()) == number
        tee.kill()
        eventually(lambda: not is_running(server))


@posix
def test_death_by_a_signal_is_mirrored(data):
    with start(ECHO) as tee:
        ping(tee)
        tee.terminate()
        assert tee.wait(20) == -signal.SIGTERM
    assert written(data).parsed("end") == [{"signal": 15, "by": "client"}]


@posix
@pytest.mark.parametrize("blocking", [True, False])
def test_sockets_as_stdio(blocking):
    (requests, tee_in), (replies, tee_out) = socket.socketpair(), socket.socketpair()
    tee_in.setblocking(blocking)
    tee_out.setblocking(blocking)
    script = "out.write(sys.stdin.buffer.read())"
    with requests, replies, subprocess.Popen(teed(script), stdin=tee_in, stdout=tee_out):
        tee_in.close()
        tee_out.close()
        requests.sendall(b"x" * 2_000_000)
        requests.shutdown(socket.SHUT_WR)
        assert replies.makefile("rb").read().count(b"x") == 2_000_000


def test_a_recording_is_live_until_its_tee_is_killed_and_loses_nothing(data):
    with start(ECHO) as tee:
        ping(tee)
        path = written(data).path
        assert is_live(path)
        tee.kill()
    eventually(lambda: not is_live(path))
    assert [record.kind for record in written(data).records] == ["c", "s"]


@posix
def test_a_full_disk_costs_one_warning_and_leaves_the_recording_incomplete(data):
    limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *teed(ECHO)]
    with subprocess.Popen(limited, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as tee:
        for _ in range(200):
            ping(tee)
        assert not is_live(written(data).path)
        _, warnings = tee.communicate()
    assert (tee.returncode, warnings.count(b"\n")) == (0, 1)
    assert b"cannot record" in warnings
    assert not written(data).bodies("end")


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = relay(ECHO, b"1\n2\n", "--dir", str(tmp_path / "file"))
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (0, b"1\n2\n", 1)


def test_a_missing_command_gets_one_line(mcpwatch, data):
    done = mcpwatch("tee", "--", "no-such-server", status=127)
    assert done.stderr == "mcpwatch: cannot start no-such-server: command not found\n"
    assert "not found" in written(data).parsed("end")[0]["error"]


def test_the_header_holds_labels_and_a_parent_that_siblings_share(tmp_path):
    folder = tmp_path / "données x"
    for _ in range(2):
        relay("", b"", "--dir", str(folder), '--name=dé"b', "--arm", "a", "--task", "t", "--run", "1")
    first, second = all_written(folder)
    assert first.raw.startswith(MAGIC)
    assert (first.header["name"], first.header["cwd"]) == ('dé"b', str(tmp_path))
    assert first.header["labels"] == {"arm": "a", "task": "t", "run": "1"}
    assert first.header["parent_pid"] == os.getpid()
    assert first.header["parent_started"] == second.header["parent_started"] is not None
    if os.name == "posix":
        assert [stat.S_IMODE(path.stat().st_mode) for path in (first.path, first.path.parent)] == [
            0o600,
            0o700,
        ]


def test_secrets_reach_the_server_but_not_the_recording(data, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-also-an-argument")
    monkeypatch.setenv("PLAIN", "hunter2-never-written")
    arguments = ["--api-key", "hunter2", "postgres://me:hunter2@db/shop", "hunter2-also-an-argument"]
    script = "sys.exit(sum('hunt' in word for word in sys.argv))"
    assert subprocess.run([*teed(script), *arguments], input=b"").returncode == 3
    assert b"hunter2" not in written(data).raw


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_server_gets_the_environment_untouched(home):
    done = subprocess.run(
        [MCPWATCH, "tee", "--", "/usr/bin/env"], env={"HOME": str(home)}, capture_output=True
    )
    assert done.stdout == f"HOME={home}\n".encode()


@posix
def test_the_tee_loads_nothing_slow():
    program = [sys.executable, "-X", "importtime", "-c", "from mcpwatch.__main__ import main; main()"]
    done = subprocess.run(
        [*program, "tee", "--arm", "a", "--", "true"], input="", capture_output=True, text=True
    )
    after_start_up = done.stderr.partition("| site\n")[2]
    loaded = {line.rpartition("|")[2].strip() for line in after_start_up.splitlines()}
    assert "mcpwatch.capture.stdio" in loaded
    assert not loaded & {"click", "json", "re", "typing", "threading"}


def test_help_and_usage_errors_come_from_click(mcpwatch):
    assert "--group" in mcpwatch("tee", "--help").stdout
    assert "No such option" in mcpwatch("tee", "--nmae", "x", "--", "true", status=2).stderr
    assert "command" in mcpwatch("tee", "--name", "x", "--", status=2).stderr


def test_the_dashes_are_optional(mcpwatch):
    done = mcpwatch("tee", sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv))", "--name")
    assert json.loads(done.stdout) == ["-c", "--name"]


def test_a_request_is_timed_when_it_arrives_though_it_is_written_down_later(tmp_path, monkeypatch):
    writer = Writer(Destination(str(tmp_path)), "stdio", {}, (None, None))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 100.0)
        writer.reserve(CLIENT, b"request")
        patch.setattr(time, "time", lambda: 100.25)
        writer.lines(SERVER, b"reply")
    writer.abandon()
    with open(writer.path, "rb") as file:
        assert [float(line.split()[0]) for line in list(file)[1:]] == [100.0, 100.25]
