"""The entry point. A stdio tee starts before click is imported, since its client is waiting."""

import gc
import sys

GC_THRESHOLD = 20_000  # objects; at the default of 700, much of a command's time goes on looking for cycles


def main() -> None:
    if sys.argv[1:2] == ["tee"]:
        from mcpwatch.capture.stdio import run_if_plain

        run_if_plain(sys.argv[2:])

    gc.set_threshold(GC_THRESHOLD)
    from mcpwatch.cli.main import run

    try:
        run()
    finally:
        gc.freeze()  # or else Python would search all that is in memory once more as it exits


if __name__ == "__main__":
    main()
