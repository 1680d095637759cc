"""Run a command, and leave none of its processes behind: python -m mcpwatch.experiment.supervisor COMMAND...

They are ended when the command exits, or when this process's stdin closes, as it does however mcpwatch dies.
With --linger FILE before the command, its exit status goes to that file, and what it leaves runs until stdin closes.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

NOT_STARTED = 127
SECONDS_TO_FINISH = 1.0  # for the servers of an agent that has exited
SECONDS_AFTER_SIGNAL = 2.0
PR_SET_CHILD_SUBREAPER = 36
CMD_NOT_FOUND = 9009
WINDOWS_CRASHES = range(0xC0000000, 0xD0000000)

# The process, and a function that ends all that it started, after that many seconds of grace.
Started = tuple[subprocess.Popen[bytes], Callable[[float], None]]


def main(command: list[str]) -> int:
    status_file = None
    if command[0] == "--linger":
        _, status_file, *command = command
    try:
        child, end_descendants = _start(command)
    except OSError as error:
        print(f"mcpwatch: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return NOT_STARTED
    is_over = threading.Event()
    signal.signal(signal.SIGTERM, lambda _number, _frame: is_over.set())

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    def linger(path: str) -> None:
        with open(path, "w") as file:
            print(_as_a_shell_gives(child.wait()), file=file)
        is_over.wait()

    for wait in (child.wait if status_file is None else lambda: linger(status_file), lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    is_over.wait()
    status = child.returncode
    end_descendants(0 if status is None or status_file else SECONDS_TO_FINISH)
    return _as_a_shell_gives(-signal.SIGTERM if status is None else status)


def _as_a_shell_gives(status: int) -> int:
    if status == CMD_NOT_FOUND:
        return NOT_STARTED
    if status in WINDOWS_CRASHES:
        return 128 + signal.SIGABRT
    return status if status >= 0 else 128 - status


if sys.platform == "win32":
    import time

    from mcpwatch.command_lines import windows_command_line
    from mcpwatch.windows import Job

    def _start(command: list[str]) -> Started:
        job = Job(windows_command_line(command), subprocess.DEVNULL, 1, 2)

        def wait(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while job.is_running() and time.monotonic() < deadline:
                time.sleep(0.01)

        def end_descendants(grace_seconds: float) -> None:
            wait(grace_seconds)
            job.kill()
            wait(SECONDS_AFTER_SIGNAL)

        return job.process, end_descendants

else:
    import contextlib
    import ctypes

    def _start(command: list[str]) -> Started:
        if sys.platform == "linux":  # orphans become this process's children, so none can slip away
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        return child, lambda grace_seconds: _end_descendants(child.pid, grace_seconds)

    def _end_descendants(group: int, grace_seconds: float) -> None:
        if sys.platform == "linux":
            try:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return
        import psutil  # slow to import, and seldom needed

        supervisor = psutil.Process()
        _, descendants = psutil.wait_procs(supervisor.children(recursive=True), grace_seconds)
        for end in (psutil.Process.terminate, psutil.Process.kill, psutil.Process.kill):
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    end(process)
            _, alive = psutil.wait_procs(descendants, SECONDS_AFTER_SIGNAL)
            descendants = list({*alive, *supervisor.children(recursive=True)})
        if sys.platform != "linux":  # here an orphan can be found only by its group
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
