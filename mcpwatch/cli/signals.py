"""For the commands that start other processes, and must tidy up however they are stopped."""

import signal


def treat_termination_as_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for a background job
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda _number, _frame: signal.raise_signal(signal.SIGINT))
