"""The Windows calls that Python lacks. Import this only on Windows."""

import sys

assert sys.platform == "win32"

import ctypes  # noqa: E402
import msvcrt  # noqa: E402
import os  # noqa: E402
import subprocess  # noqa: E402
from ctypes import wintypes  # noqa: E402

GENERIC_READ, GENERIC_WRITE = 0x80000000, 0x40000000
SHARE_READ_WRITE_DELETE = 7
CREATE_NEW, OPEN_EXISTING = 1, 3
CREATE_SUSPENDED = 4
BREAKAWAY_OK, KILL_ON_CLOSE = 0x800, 0x2000
ACCOUNTING_INFORMATION, EXTENDED_LIMIT_INFORMATION = 1, 9

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = _kernel.CreateJobObjectW.restype = wintypes.HANDLE


def open_shared(path: str | os.PathLike[str], flags: int) -> int:
    """Open a file to read, or create one, so that others can still delete or move it."""
    access, action = (GENERIC_WRITE, CREATE_NEW) if flags & os.O_CREAT else (GENERIC_READ, OPEN_EXISTING)
    name = os.fspath(path)
    handle = _kernel.CreateFileW(name, wintypes.DWORD(access), SHARE_READ_WRITE_DELETE, None, action, 0, None)
    if handle == wintypes.HANDLE(-1).value:
        number = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(number).rstrip("."), name, number)
    return msvcrt.open_osfhandle(handle, flags & os.O_APPEND | os.O_NOINHERIT)


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("sizes", ctypes.c_size_t * 4),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class Job:
    """A process and all that it starts. Windows ends them when this process dies, however it dies."""

    def __init__(
        self, command_line: str, stdin: int, stdout: int | None = None, stderr: int | None = None
    ) -> None:
        self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        self._limit(BREAKAWAY_OK | KILL_ON_CLOSE)
        # Suspended, so that it starts nothing before it is in the job. If it cannot join, it runs all the same.
        self.process = subprocess.Popen(
            command_line, stdin=stdin, stdout=stdout, stderr=stderr, creationflags=CREATE_SUSPENDED
        )
        handle = wintypes.HANDLE(self.process._handle)  # type: ignore[attr-defined]
        _kernel.AssignProcessToJobObject(self._job, handle)
        ctypes.windll.ntdll.NtResumeProcess(handle)

    def _limit(self, flags: int) -> None:
        limits = _Limits(flags=flags)
        _kernel.SetInformationJobObject(
            self._job, EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        )

    def is_running(self) -> bool:
        """Whether any of its processes is."""
        counts = (wintypes.DWORD * 12)()
        _kernel.QueryInformationJobObject(
            self._job, ACCOUNTING_INFORMATION, counts, ctypes.sizeof(counts), None
        )
        return bool(counts[10])  # ActiveProcesses

    def kill(self) -> None:
        _kernel.TerminateJobObject(self._job, 1)

    def release(self) -> None:
        """Let what is still running outlive this process."""
        self._limit(BREAKAWAY_OK)
