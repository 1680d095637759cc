"""The index survives other processes, other versions, kills, a full disk and damage."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from tests.support.command import MCPWATCH
from tests.support.history import MARCH_3, billed, shop_chat, totals
from tests.support.records import eventually
from tests.support.traffic import Traffic

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs file modes and resource limits")


def sql(data, statement):
    with contextlib.closing(sqlite3.connect(data / "history.db", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def add_chats(home, count):
    for number in range(count):
        shop_chat(f"many-{number}", MARCH_3 + 600 * number).save(home)


@pytest.fixture
def kept(home, history):
    """A session that only the index still knows."""
    path = shop_chat(prompt="Use token ghp_" + "a1B2" * 9).save(home)
    history()
    path.unlink()


@posix
def test_it_is_private_and_holds_no_payload_or_secret(kept, data):
    assert (data / "history.db").stat().st_mode & 0o777 == 0o600
    stored = (data / "history.db").read_bytes()
    assert b"Use token" in stored
    assert not any(text in stored for text in (b"a1B2a1B2", b"41 rows", b"no such table", b"notes.txt"))


def test_processes_that_start_together_agree(home):
    add_chats(home, 40)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    for process in [subprocess.Popen([MCPWATCH, "history", "--json"], **pipes) for _ in range(4)]:
        output, errors = process.communicate()
        assert (totals(json.loads(output)), errors) == ((40, 120, 40 * billed(6)), b"")


def test_a_kill_in_mid_update_loses_nothing(kept, home, data, history):
    add_chats(home, 300)
    with subprocess.Popen([MCPWATCH, "history"], stdout=subprocess.DEVNULL) as process:
        eventually(lambda: sql(data, "SELECT count(*) FROM sessions")[0][0] > 2)
        process.kill()
    assert totals(history()) == (301, 903, 301 * billed(6))


@posix
@pytest.mark.parametrize("room", [0, 60_000])
def test_with_no_room_to_write_the_figures_are_right_and_prune_keeps_unsaved_recordings(
    kept, home, data, history, mcpwatch, room
):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    add_chats(home, 5)
    recording = Traffic([], "net", start=MARCH_3 - 9000).call("ping", {}).save(data)
    os.utime(recording, (MARCH_3, MARCH_3))
    done = mcpwatch("history", "--json", preexec_fn=limit)
    assert totals(json.loads(done.stdout)) == (7, 19, 6 * billed(6))
    assert "New figures are not saved" in done.stderr
    assert "could not be saved" in mcpwatch("prune", "--older-than", "1d", "-y", preexec_fn=limit).stdout
    assert recording.exists()
    assert totals(history()) == (7, 19, 6 * billed(6))


@pytest.mark.parametrize("table", ["sqlite_schema", "files", "usage"])
def test_a_damaged_file_is_set_aside_and_rebuilt(home, data, history, mcpwatch, table):
    add_chats(home, 2)
    history()
    page = dict(sql(data, "SELECT name, rootpage FROM sqlite_schema")).get(table, 1)
    with (data / "history.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xa5" * 4096)
    damaged = (data / "history.db").read_bytes()
    done = mcpwatch("history", "--json")
    assert totals(json.loads(done.stdout)) == (2, 6, 2 * billed(6))
    (aside,) = data.glob("history.db.damaged-*[0-9]")
    assert aside.read_bytes() == damaged and aside.name in done.stderr
    assert mcpwatch("history").stderr == ""


def test_a_newer_format_is_left_alone(home, data, history, mcpwatch):
    add_chats(home, 1)
    history()
    sql(data, "PRAGMA user_version = 99")
    before = (data / "history.db").read_bytes()
    done = mcpwatch("history", "--json")
    assert totals(json.loads(done.stdout)) == (1, 3, billed(6)) and "newer format" in done.stderr
    assert (data / "history.db").read_bytes() == before


@pytest.mark.parametrize(("version", "calls"), [("999.0.0", 0), ("0.0.1", 3)])
def test_rows_are_rebuilt_unless_a_newer_version_made_them(home, data, history, version, calls):
    add_chats(home, 1)
    history()
    sql(data, "ALTER TABLE usage ADD COLUMN later INTEGER")
    sql(data, "UPDATE usage SET calls = 0")
    sql(data, f"UPDATE files SET rules = 'other', version = '{version}'")
    assert history()["total"]["calls"] == calls


def test_a_reinstall_rebuilds_nothing(home, data, history, tmp_path):
    import mcpwatch

    add_chats(home, 1)
    history()
    sql(data, "UPDATE usage SET calls = 0")
    shutil.copytree(mcpwatch.__path__[0], tmp_path / "mcpwatch", copy_function=shutil.copyfile)
    output = subprocess.check_output([sys.executable, "-m", "mcpwatch", "history", "--json"])
    assert totals(json.loads(output)) == (1, 0, billed(6))
