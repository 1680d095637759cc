"""Send one call again, to a server that the user has seen and confirmed."""

from mcpwatch.command_lines import join_command, split_command
from mcpwatch.errors import UserError
from mcpwatch.experiment.targets import Target, describe, target_of
from mcpwatch.experiment.workload import recorded_target
from mcpwatch.metrics.session import metrics_of
from mcpwatch.model import Call, Session
from mcpwatch.tui.base import BaseApp, in_thread
from mcpwatch.tui.document import Document
from mcpwatch.tui.modals.form import FormScreen
from mcpwatch.tui.modals.reader import ReaderScreen
from mcpwatch.tui.side_by_side.details import describe_row
from mcpwatch.wrap.servers import Remote

CONSENT = "yes"


def rerun_dialog(app: BaseApp, session: Session, call: Call) -> FormScreen:
    server = next((server for server in session.servers if server.name == call.server), None)
    try:
        recorded = recorded_target(session, call.server)
        stored = recorded.url if isinstance(recorded, Remote) else join_command(recorded.command)
        told = f"The recording says:\n\n{describe(recorded)}"
    except UserError as error:
        recorded, stored, told = None, "", str(error)
    listed = [tool for listing in (server.listings[-1:] if server else ()) for tool in listing.tools]
    is_read_only = any(tool.name == call.listed_tool and tool.read_only for tool in listed)
    # The field may be too narrow for the command, so all of it is shown above.
    words = f"This starts the server below and sends it #{call.n} {call.name}. {told}"
    fields = {"server": stored}
    if not is_read_only:
        words += (
            f"\n\nThe tool is not marked read-only, so it may change things. Type {CONSENT} to allow that."
        )
        fields["allow"] = ""

    def start(values: dict[str, str]) -> None:
        if not is_read_only and values["allow"].lower() != CONSENT:
            raise UserError(f"Type {CONSENT} beside allow, or press escape.")
        try:
            command = split_command(values["server"])
        except ValueError as error:
            raise UserError(f"The command cannot be read: {error}.") from error
        target = recorded if recorded and values["server"] == stored else target_of(command)
        app.notify_info(f"Sending #{call.n} again…")
        app.run_worker(_rerun(app, session, call, target, allow_writes=not is_read_only))

    return FormScreen("Rerun this call", words, fields, start, verb="run")


async def _rerun(app: BaseApp, session: Session, call: Call, target: Target, allow_writes: bool) -> None:
    def send() -> tuple[Session, Call]:
        import anyio

        from mcpwatch.experiment.rerun import rerun_call  # loads the SDK, which takes most of a second

        return anyio.run(rerun_call, app.store.with_tokenizer(), session, call, target, allow_writes)

    try:
        new_session, new_call = await in_thread(send)
    except UserError as error:
        app.notify_error(error)
        return
    arms = [("recorded", metrics_of(session)), ("rerun", metrics_of(new_session))]
    document = Document(
        f"Rerun of #{call.n}", lambda limit: describe_row(arms, [call, new_call], app.masked, limit)
    )
    app.push_screen(ReaderScreen(document))
