"""Following a file while it is being written."""

import subprocess
import sys

from mcpwatch.recording.reader import Tail

LINES = 100_000
WRITER = f"for _ in range({LINES}): os.write(1, b'half'); os.write(1, b' and half\\n')"


def test_a_line_that_grows_while_it_is_read_stays_whole(tmp_path):
    tail, lines = Tail(tmp_path / "growing"), []
    with (
        tail.path.open("wb") as file,
        subprocess.Popen([sys.executable, "-c", f"import os\n{WRITER}"], stdout=file) as writer,
    ):
        while writer.poll() is None or tail.has_more():
            lines += tail.read(1 << 17)[1]
    tail.close()
    assert (len(lines), set(lines)) == (LINES, {b"half and half\n"})
