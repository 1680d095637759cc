"""The calls of all the sides in shared rows, with what each cost and where they differ."""

from collections.abc import Sequence
from functools import cached_property

from mcpwatch.compare.alignment import align, close_gaps, differs
from mcpwatch.model import FAILED, Call
from mcpwatch.tui.side_by_side.side import Side


class AlignedCalls:
    """A row has a call or None for each side. Tokens are as billed if every side has a bill, else sizes."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.rows = close_gaps(align([side.calls for side in sides])) if sides else []
        self.rows_of = [
            [index for index, row in enumerate(self.rows) if row[side]] for side in range(len(sides))
        ]
        self.is_billed = all(side.bill for side in sides)
        self.differs = [differs(row) for row in self.rows]
        self.has_failure = [any(call and is_failure(call) for call in row) for row in self.rows]

    @cached_property
    def has_twin_tools(self) -> bool:
        """Whether a side called tools of one name on two servers."""
        used = [{(call.server, call.tool) for call in side.calls} for side in self.sides]
        return any(len({tool for _, tool in keys}) < len(keys) for keys in used)

    def tokens(self, row: int, side: int) -> int | None:
        """What the call cost over the whole run. A gap costs nothing, and None is not known."""
        call, bill = self.rows[row][side], self.sides[side].bill
        if call is None:
            return 0
        if self.is_billed and bill:
            return share.tokens if (share := bill.of_call(call)) else None
        return call.tokens if call.has_token_counts else None

    def cost(self, row: int, side: int) -> float | None:
        call, bill = self.rows[row][side], self.sides[side].bill
        share = bill.of_call(call) if call and bill and bill.cost_source and self.is_billed else None
        return share.cost if share else None

    def wasted_tokens(self, row: int, side: int) -> int:
        """For a call that failed or was redone, this includes a request that did nothing else."""
        call, bill = self.rows[row][side], self.sides[side].bill
        share = bill.of_call(call) if call and bill and self.is_billed else None
        return share.wasted_tokens if share else 0

    def differs_from_baseline(self, row: int, side: int) -> bool:
        return self.differs[row] and differs((self.rows[row][0], self.rows[row][side]))

    @cached_property
    def costliest(self) -> list[int]:
        """The rows that differ, by how far any side's tokens are from the baseline's, waste included."""

        def distance(row: int) -> int:
            base, *others = (
                max(self.tokens(row, side) or 0, self.wasted_tokens(row, side))
                for side in range(len(self.sides))
            )
            return max(abs(other - base) for other in others)

        return sorted(
            (row for row, differs in enumerate(self.differs) if differs), key=distance, reverse=True
        )


def is_failure(call: Call) -> bool:
    return call.retry is not None or call.outcome in FAILED
