"""mcpwatch mark"""

from pathlib import Path

import click

from mcpwatch.cli.options import folder_option, open_store
from mcpwatch.errors import UserError


@click.command()
@click.argument("names", nargs=-1, type=click.Path(), metavar="[SESSION]...")
@click.option("--arm", help="The setup that it ran with.")
@click.option("--task", help="The task that it was given.")
@click.option("--run", help="Which repeat of that task it was.")
@click.option("--pass", "passed", is_flag=True, help="It completed the task.")
@click.option("--fail", "failed", is_flag=True, help="It did not.")
@click.option("--clear", is_flag=True, help="Remove the labels that are not given.")
@folder_option
def mark(
    names: tuple[str, ...], passed: bool, failed: bool, clear: bool, folder: Path, **given: str | None
) -> None:
    """Label sessions with their arm, task, run and verdict, for `compare`.

    A SESSION is an id, a recording, an agent transcript, or a folder of them. With none, the latest
    session is marked. Other labels are kept, and an empty value removes one.
    """
    from mcpwatch.report.notes import labels_of
    from mcpwatch.sessions.labels import save_labels
    from mcpwatch.text import one_line

    if passed and failed:
        raise UserError("Give --pass or --fail, not both.")
    given["verdict"] = "pass" if passed else "fail" if failed else None
    labels = {key: (value or "").strip() for key, value in given.items() if clear or value is not None}
    if not labels:
        raise UserError("Give a label: --arm, --task, --run, --pass or --fail.")
    store = open_store(folder, None)
    for session in store.sessions(names):
        marked = save_labels(session, store.folder, labels)
        click.echo(f"{one_line(session.id)}: {labels_of(marked) or 'no labels'}")
