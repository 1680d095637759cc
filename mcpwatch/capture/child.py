"""The server process behind a stdio tee: start it, pass signals on, and end as it ended."""

import errno
import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the tee's start
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import NoReturn
else:
    import _signal as signal  # the same functions, without the 3 ms that `signal` takes to import


class _Stoppable:
    """Remembers whether a signal asked the tee to stop."""

    was_told_to_stop = False

    def _note_stop(self, number: int, frame: object) -> None:
        self.was_told_to_stop = True


if sys.platform == "win32":
    from mcpwatch.command_lines import windows_command_line
    from mcpwatch.windows import Job

    class Child(_Stoppable):
        """The server process. If the tee is killed, it ends with all that it has started."""

        def __init__(self, command: list[str], stdin: int, stdout: int, stderr: int) -> None:
            self._job = Job(windows_command_line(command), stdin, stdout, stderr)

        def wait(self) -> int:
            # The console sends these to the server as well.
            for number in (signal.SIGINT, signal.SIGBREAK):
                signal.signal(number, self._note_stop)
            status = self._job.process.wait()
            self._job.release()  # what a server leaves running is its own business
            return status

    def exit_as(status: int) -> "NoReturn":
        os._exit(status if status < 1 << 31 else status - (1 << 32))

else:
    import fcntl

    STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    FORWARDED = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2)
    AWAITED = (*FORWARDED, signal.SIGCHLD)

    class Child(_Stoppable):
        """The server process. Signals are blocked until `wait`, so none is lost or goes to another thread."""

        def __init__(self, command: list[str], stdin: int, stdout: int, stderr: int) -> None:
            self._guard: int | None = None
            # If it is ignored, the exit status is lost; and with no handler macOS discards it.
            signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
            self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
            streams = [(os.POSIX_SPAWN_DUP2, end, n) for n, end in enumerate((stdin, stdout, stderr))]

            def spawn(*words: str) -> int:
                return os.posix_spawnp(
                    words[0],
                    words,
                    _environment_as_given(),
                    file_actions=streams,
                    setsigmask=self._mask,
                    setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these two
                )

            try:
                self._pid = spawn(*command)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                # Node's clients run a script that lacks a #! line, as a shell does.
                self._pid = spawn("/bin/sh", "-c", 'exec "$@"', "sh", *command)
            _ignoring_failure(self._start_guard)

        def wait(self) -> int:
            """The exit status, or minus the number of the signal that killed it."""
            # A handler would not run for a signal that came just before a blocking `waitpid`.
            while not (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
                if (arrived := signal.sigwait(AWAITED)) != signal.SIGCHLD:
                    self._forward(arrived)
            if self._guard is not None:  # the server's pid is free now, and could be given to another
                os.kill(self._guard, signal.SIGKILL)
                os.waitpid(self._guard, 0)
            for number in FORWARDED:
                signal.signal(number, self._note_stop)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            return os.waitstatus_to_exitcode(ended[1])

        def _forward(self, number: int) -> None:
            _ignoring_failure(os.kill, self._pid, number)
            if number in STOPPING:
                self.was_told_to_stop = True

        def _start_guard(self) -> None:
            """SIGKILL cannot be forwarded, so have the server killed when a pipe that the tee holds closes."""
            watched, held = os.pipe()
            if hasattr(fcntl, "F_SETSIG"):
                # Linux can do it with no process: when one end closes, it signals the owner of the other.
                for end in (watched, held):
                    fcntl.fcntl(end, fcntl.F_SETOWN, self._pid)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
                return
            self._guard = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", f"exec >&- 2>&-; read line; kill -9 {self._pid}"],
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, watched, 0)],
                setpgroup=0,
            )
            os.close(watched)

    def _ignoring_failure(action: "Callable[..., object]", *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError:
            return

    def _environment_as_given() -> dict[bytes, bytes]:
        """In the C locale Python sets LC_CTYPE for itself, which the server must not inherit."""
        environment = dict(os.environb)
        if environment.get(b"LC_CTYPE") == b"C.UTF-8" and os.access("/proc/self/environ", os.R_OK):
            with open("/proc/self/environ", "rb") as file:
                entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
            return {name: value for name, _, value in entries if name}
        return environment

    def exit_as(status: int) -> "NoReturn":
        if status < 0:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the crash was the server's
            _ignoring_failure(signal.signal, -status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status if status >= 0 else 128 - status)
