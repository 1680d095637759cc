"""What to change in this session's setup, and what it would save."""

from collections.abc import Sequence
from functools import partial

from mcpwatch.findings.collect import findings_of, predecessors
from mcpwatch.findings.evidence import SessionRecord
from mcpwatch.findings.finding import Finding
from mcpwatch.findings.record import record_of
from mcpwatch.findings.render import price
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import END, Session
from mcpwatch.sessions.store import SessionStore
from mcpwatch.text import UNKNOWN, counted, money, short_number
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.detail import heading
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.page import Block, Code, Prose
from mcpwatch.tui.widgets.rows import Column

NOTHING = "Nothing to change so far. Some findings need more calls or sessions."


class FindingsView(View):
    """The findings of this session and the few before it, the largest saving first."""

    TITLE = "Findings"
    COLUMNS = (
        Column("saves", 7, right=True),
        Column("or tokens", 10, right=True),
        Column("counted once", 13, right=True, min_table_width=70),
        Column("kind", 18, min_table_width=100),
        Column("finding"),
    )

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._found: list[Finding] | None = None
        self._findings: Sequence[Finding] = ()
        self._finder = Background(self, rest=4.0)
        self._earlier: list[SessionRecord] | None = None
        self._basis: object = None

    def fill(self) -> None:
        metrics, session = self.metrics, self.metrics.session
        if metrics.timestamp != END:
            self._findings, self.rows.empty = (
                (),
                "Findings are about the whole session. Press > to go to its end.",
            )
        else:
            basis = (session.ended, session.state, metrics.stats, metrics.menu.tokens)
            if basis != self._basis:
                self._basis = basis
                store = app_of(self).store.with_tokenizer(session.tokenizer)
                self._finder.run(partial(self._find, store, session), self._on_found)
            self._findings = self._found or ()
            self.rows.empty = "Looking…" if self._found is None else NOTHING
        self.rows.show(len(self._findings))
        earlier = f" and {counted(len(self._earlier), 'earlier one')}" if self._earlier else ""
        self.set_subtitle(f"what each fix would have saved in this session{earlier}")

    def _find(self, store: SessionStore, session: Session) -> list[Finding]:
        if self._earlier is None:
            self._earlier = predecessors(store, session)
        found = findings_of(store, [*self._earlier, record_of(session, store.config)])
        return [each for each in found if session.id in each.sessions]

    def _calls_of(self, finding: Finding) -> list[int]:
        return [call.n for call in finding.calls if call.session == self.metrics.session.id]

    def _on_found(self, findings: list[Finding]) -> None:
        self._found = findings
        self.show(self.metrics)

    def cells(self, row: int) -> Sequence[Cell]:
        finding = self._findings[row]
        saving = finding.saving
        return (
            (money(saving.cost) if saving else UNKNOWN, "bold"),
            short_number(saving.tokens) if saving else UNKNOWN,
            (short_number(finding.tokens), "muted" if saving else ""),
            (finding.kind, "accent"),
            finding.title,
        )

    def document(self, row: int) -> Document:
        finding = self._findings[row]
        calls = self._calls_of(finding)
        opens = f"enter lists the {counted(len(calls), 'call')}" if calls else ""
        blocks: list[Block] = []  # the fix comes first, so that a small pane shows it
        if finding.tokens is not None:
            blocks.append(Prose(f"Saves {price(finding)}.", "muted"))
        paste = next((fix.paste for fix in finding.fixes if fix.paste), None)
        for fix in finding.fixes:
            title = "Fix" if fix.audience == "user" else "For the server's author"
            blocks += [*heading(title, "y copies it" if fix.paste else ""), Prose(fix.text)]
            if fix.paste:
                blocks.append(Code(fix.paste, "success"))
        blocks += [*heading("Evidence", opens), Prose(finding.title, "bold"), Prose(finding.evidence)]
        return Document(finding.kind, lambda _: blocks, finding, (lambda: paste) if paste else None)

    def open_row(self, row: int) -> None:
        if calls := self._calls_of(self._findings[row]):
            self.post_message(self.WantsCalls(f"n:{','.join(map(str, calls))}"))
        else:
            super().open_row(row)
