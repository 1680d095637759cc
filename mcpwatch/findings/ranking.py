"""Price the drafts so that no saving is counted twice, and put the largest first."""

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from mcpwatch.findings.costs import Billed, Causes, ItemKey
from mcpwatch.findings.evidence import SessionRecord
from mcpwatch.findings.finding import Draft, Finding
from mcpwatch.model import Charge
from mcpwatch.text import one_line


class _Ledger:
    """Hands out each part of the bill once. Needless requests go first, with all that they carried."""

    def __init__(self, drafts: Collection[Draft]) -> None:
        fixed = {draft.cause for draft in drafts}
        self._removed: dict[SessionRecord, set[Causes]] = {
            record: {causes for causes in record.needless_requests if causes <= fixed}
            for draft in drafts
            if draft.cause
            for record in draft.records
        }
        # How much of each item is gone: tokens of its size, and shares of its billed tokens and of its cost.
        self._sizes: dict[SessionRecord, dict[ItemKey, int]] = defaultdict(dict)
        self._shares: dict[SessionRecord, dict[ItemKey, Billed]] = defaultdict(dict)

    def take_sizes(self, draft: Draft) -> tuple[int, int]:
        """The size that no earlier draft took, and the part of it that is in sessions with no bill."""
        total = without_bill = 0
        for record, claims in (*draft.claims.items(), *draft.size_only.items()):
            taken = self._sizes[record]
            more = {key: size for key, size in claims.items() if size > taken.get(key, 0)}
            added = sum(size - taken.get(key, 0) for key, size in more.items())
            taken |= more
            total += added
            without_bill += 0 if record.bill else added
        return total, without_bill

    def take_bill(self, draft: Draft, kept: Billed = (1.0, 1.0)) -> Billed:
        """`kept` is the share of the saving that is left once the fix is paid for."""
        tokens = cost = 0.0
        for record in dict.fromkeys(draft.records):
            if not record.bill:
                continue
            removed, taken = self._removed.get(record, ()), self._shares[record]
            for causes in removed:
                if draft.cause in causes:
                    whole = record.needless_requests[causes]
                    tokens, cost = tokens + whole[0] / len(causes), cost + whole[1] / len(causes)
            for key, size in draft.claims.get(record, {}).items():
                if (item := record.items.get(key)) and item.size:
                    share, before = min(1.0, size / item.size), taken.get(key, (0.0, 0.0))
                    after = taken[key] = max(before[0], share * kept[0]), max(before[1], share * kept[1])
                    left = item.without(removed)
                    tokens += left[0] * (after[0] - before[0])
                    cost += left[1] * (after[1] - before[1])
        return tokens, cost


def gross_saving(draft: Draft) -> Billed:
    """If nothing else were fixed, and before what the fix itself costs."""
    return _Ledger([draft]).take_bill(draft)


def ranked(drafts: list[Draft]) -> list[Finding]:
    """By money if every bill has a cost, else by billed tokens; then by size. Resolved findings come last."""
    in_money = all(each.bill.cost is not None for draft in drafts for each in draft.records if each.bill)
    unit = 1 if in_money else 0
    priced = [(draft, gross_saving(draft), _Ledger(()).take_sizes(draft)[0]) for draft in drafts]
    priced.sort(key=lambda each: (each[0].resolved, not each[0].goes_first, -each[1][unit], -each[2]))
    ledger, findings = _Ledger(drafts), []
    for draft, gross, whole_size in priced:
        kept = _kept(gross[0], draft.added[0]), _kept(gross[1], draft.added[1])
        saving, alone = ledger.take_bill(draft, kept), (gross[0] * kept[0], gross[1] * kept[1])
        size, without_bill = ledger.take_sizes(draft)
        has_size = any(draft.claims.values()) or any(draft.size_only.values())
        for_author = all(record.is_authors for record in draft.records)
        fixes = [
            replace(fix, text=one_line(fix.text), paste=fix.paste and one_line(fix.paste))
            for fix in sorted(draft.fixes, key=lambda fix: (fix.audience == "author") != for_author)
        ]
        finding = Finding(
            kind=draft.kind,
            title=one_line(draft.title),
            evidence=one_line(draft.evidence),
            fix=" ".join(filter(None, (fixes[0].text, fixes[0].paste))),
            sessions=list(dict.fromkeys(record.session.id for record in draft.records)),
            calls=draft.calls,
            tokens=size if has_size else None,
            shared=whole_size - size,
            provenance=("estimated" if draft.estimated else "computed") if has_size else None,
            fixes=fixes,
            saving=_charge(draft, saving) if any(gross) or any(saving) else None,
            saving_alone=_charge(draft, alone) if any(gross) or any(saving) else None,
            size_without_bill=without_bill,
            resolved=draft.resolved,
        )
        findings.append(((draft.resolved, -saving[unit], -saving[0], -without_bill, not has_size), finding))
    return [finding for _, finding in sorted(findings, key=lambda each: each[0])]


def _kept(gross: float, added: float) -> float:
    return min(1.0, max(0.0, 1 - added / gross)) if gross else 1.0


def _charge(draft: Draft, billed: Billed) -> Charge:
    has_cost = any(record.bill and record.bill.cost is not None for record in draft.records)
    return Charge(round(billed[0]), round(billed[1], 9) if has_cost else None)
