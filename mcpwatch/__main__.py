"""The entry point. A stdio tee starts before click is imported, since its client is waiting."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["tee"]:
        from mcpwatch.capture.stdio import run_if_plain

        run_if_plain(sys.argv[2:])

    from mcpwatch.cli.main import run

    run()


if __name__ == "__main__":
    main()
