"""Check results against output schemas, in a process of its own.

A schema's pattern can take years to match, and holds the interpreter's lock while it does. Only another
process can be stopped on every system.
"""

import faulthandler
import json
import signal
import subprocess
import sys
import time
from typing import Any

SECONDS_PER_CHECK = 0.5
SECONDS_IN_ALL = 4.0

Job = tuple[Any, list[Any]]  # a schema, and the values to check against it
Violation = list[str]  # where in the value, and which rule; empty if the value is valid


def check_all(jobs: list[Job]) -> dict[tuple[int, int], Violation]:
    """By the index of the job and of the value. What could not be checked, or not in time, is left out."""
    checked: dict[tuple[int, int], Violation] = {}
    first, deadline = 0, time.monotonic() + SECONDS_IN_ALL
    while first < len(jobs) and (seconds := deadline - time.monotonic()) > 0:
        if not (rows := _run_checker(jobs[first:], seconds)):
            break
        checked |= {(first + job, index): found for job, index, found in rows if index is not None}
        first += rows[-1][0] + 1  # if a slow schema ended the process, another takes those after it
    return checked


def _run_checker(jobs: list[Job], seconds: float) -> list[Any]:
    """A row for each value that was checked, and one with no index as each job starts."""
    try:
        command, data = [sys.executable, "-P", "-m", __name__], json.dumps(jobs).encode()
        output = subprocess.run(command, input=data, capture_output=True, timeout=seconds).stdout
    except subprocess.TimeoutExpired as error:
        output = error.stdout or b""
    except RecursionError:
        return []
    return [json.loads(line) for line in output.split(b"\n")[:-1]]


def _time_out(*_: object) -> None:
    raise TimeoutError


def _limit_time(seconds: float) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, _time_out)
        signal.setitimer(signal.ITIMER_REAL, seconds)
    elif seconds:  # Windows has no alarm. This watchdog needs no interpreter lock, but ends the process.
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _main() -> None:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    for job, (schema, values) in enumerate(json.load(sys.stdin)):
        print(json.dumps([job, None, None]), flush=True)
        try:
            _limit_time(SECONDS_PER_CHECK)
            dialect = validators.validator_for(schema, Draft202012Validator)
            dialect.check_schema(schema)
            validator = dialect(schema, registry=Registry())  # an empty registry never fetches a remote $ref
            for index, value in enumerate(values):
                _limit_time(SECONDS_PER_CHECK)
                found = []
                if error := next(validator.iter_errors(value), None):
                    # The usual message quotes the value, and without its key a secret could not be masked.
                    rule = f"{error.validator}: {error.validator_value}"
                    found = [error.json_path, error.message if error.validator == "required" else rule]
                _limit_time(0)
                print(json.dumps([job, index, found]), flush=True)
        except Exception:  # jsonschema raises many kinds for a schema that cannot be applied
            _limit_time(0)


if __name__ == "__main__":
    _main()
