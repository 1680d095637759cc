"""What to change in this session's setup, and what it would save."""

from collections.abc import Sequence

from mcpwatch.analysis.figures import Figures
from mcpwatch.analysis.tally import END
from mcpwatch.findings.finding import Finding
from mcpwatch.library.advice import findings_of
from mcpwatch.outputs.text import counted, number
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.detail import heading
from mcpwatch.tui.drawing import Cell
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.page import Block, Prose
from mcpwatch.tui.widgets.rows import Column


class FindingsView(View):
    TITLE = "Findings"
    COLUMNS = (Column("tokens", 9, right=True), Column("kind", 17, needs=90), Column("finding"))

    def __init__(self, figures: Figures) -> None:
        super().__init__(figures)
        self._found: list[Finding] | None = None
        self._findings: Sequence[Finding] = ()
        self._finder = Background(self, rest=4.0)
        self._basis: object = None

    def fill(self) -> None:
        figures, session = self.figures, self.figures.session
        if figures.moment != END:
            self._findings, self.rows.empty = (
                (),
                "Findings are about the whole session. Press > to go to its end.",
            )
        else:
            basis = (
                session.ended,
                session.state,
                session.stamps[-1:],
                figures.calls.uncounted,
                figures.menu.tokens,
            )
            if basis != self._basis:
                self._basis, library = basis, app_of(self).library
                self._finder.run(lambda: findings_of(library, [session]), self._on_found)
            self._findings = self._found or ()
            self.rows.empty = "Looking…" if self._found is None else "Nothing to change in this session."
        self.rows.show(len(self._findings))
        self.set_subtitle("this session; `mcpwatch findings` reads them all")

    def _on_found(self, findings: list[Finding]) -> None:
        self._found = findings
        self.show(self.figures)

    def cells(self, row: int) -> Sequence[Cell]:
        finding = self._findings[row]
        about = "~" if finding.provenance == "estimated" else ""
        return (about + number(finding.tokens), "bold"), (finding.kind, "accent"), finding.title

    def subject(self, row: int) -> Subject:
        finding = self._findings[row]
        stake = "The tokens at stake are not known."
        if finding.tokens is not None:
            stake = f"{counted(finding.tokens, 'token')} at stake ({finding.provenance})."
            stake += f" {finding.shared:,} more are counted under a finding above." * bool(finding.shared)
        opens = f"enter lists its {counted(len(finding.calls), 'call')}" if finding.calls else ""
        blocks: list[Block] = [Prose(finding.title, "bold"), Prose(stake, "muted")]
        blocks += [
            *heading("Fix"),
            Prose(finding.fix, "success"),
            *heading("Evidence", opens),
            Prose(finding.evidence),
        ]
        return Subject(finding.kind, lambda _: blocks, finding)

    def open_row(self, row: int) -> None:
        if calls := self._findings[row].calls:
            self.post_message(self.WantsCalls(f"n:{','.join(str(call.n) for call in calls)}"))
        else:
            super().open_row(row)
