"""The entry point."""


def main() -> None:
    from mcpwatch.cli.main import cli

    cli(prog_name="mcpwatch")


if __name__ == "__main__":
    main()
