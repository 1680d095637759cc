"""Identify the process that launched this tee, so that its sibling tees join one session."""

import os
import sys


def identify_parent() -> tuple[int, str | None]:
    """Its pid, and an opaque mark of its start that tells it from any other process with that pid."""
    try:
        return _identify()
    except OSError:
        return os.getppid(), None


if sys.platform == "linux":

    def _read(path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.read()

    def _status_fields(process: str) -> list[str]:
        return _read(f"/proc/{process}/stat").rpartition(b")")[2].decode().split()

    def _identify() -> tuple[int, str | None]:
        # /proc may belong to an outer pid namespace, where the parent has another number.
        ticks = _status_fields(_status_fields("self")[1])[19]
        boot = _read("/proc/sys/kernel/random/boot_id")[:8].decode()
        return os.getppid(), f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}-{ticks}"

elif sys.platform == "win32":

    def _identify() -> tuple[int, str | None]:
        import ctypes
        from ctypes import wintypes

        kernel, query_limited_information = ctypes.windll.kernel32, 0x1000
        kernel.OpenProcess.restype = wintypes.HANDLE
        # Each tee has launchers of its own between it and the client.
        launchers = {os.path.normcase(path) for path in (sys.executable, sys.argv[0], sys.argv[0] + ".exe")}
        # Python is one of them only in a virtual environment. Elsewhere the same Python would be the client.
        own_image = ctypes.create_unicode_buffer(32768)
        kernel.GetModuleFileNameW(None, own_image, len(own_image))
        launchers.discard(os.path.normcase(own_image.value))
        pid = os.getppid()
        while handle := kernel.OpenProcess(query_limited_information, False, pid):
            process = wintypes.HANDLE(handle)
            image, length = ctypes.create_unicode_buffer(32768), wintypes.DWORD(32768)
            times = [ctypes.c_uint64() for _ in range(4)]
            basics = (ctypes.c_size_t * 6)()
            kernel.QueryFullProcessImageNameW(process, 0, image, ctypes.byref(length))
            kernel.GetProcessTimes(process, *map(ctypes.byref, times))
            ctypes.windll.ntdll.NtQueryInformationProcess(process, 0, basics, ctypes.sizeof(basics), None)
            kernel.CloseHandle(process)
            if os.path.normcase(image.value) not in launchers:
                return pid, str(times[0].value)
            launchers.remove(os.path.normcase(image.value))
            pid = basics[5]
        return pid, None

else:

    def _identify() -> tuple[int, str | None]:
        import subprocess

        pid = os.getppid()
        command = ["/bin/ps", "-o", "lstart=", "-p", str(pid)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={"TZ": "UTC"})
        return pid, done.stdout.decode().strip() or None
