"""A comparison as JSON, and as a TOML snapshot."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mcpwatch.compare.comparison import ArmResult, Comparison
from mcpwatch.compare.render.notes import limits_of, warnings_of
from mcpwatch.compare.verdicts import THRESHOLDS
from mcpwatch.metrics.summary import SessionSummary
from mcpwatch.report.snapshot import portable, snapshot_text

FORMAT_VERSION = 1


def comparison_json(comparison: Comparison) -> str:
    runs = [_run(arm, run, cause, comparison) for arm in comparison.arms for run, cause in arm.every_run]
    document = {
        "format": FORMAT_VERSION,
        "tokenizer": comparison.tokenizer,
        **_derived(comparison),
        "runs": runs,
    }
    return json.dumps(document, indent=1) + "\n"


def comparison_toml(comparison: Comparison, folder: Path) -> str:
    runs = [run for arm in comparison.arms for run, _ in arm.every_run]
    return snapshot_text(runs, folder, _derived(comparison))


def _derived(comparison: Comparison) -> dict[str, Any]:
    accounting = comparison.accounting
    return {
        "accounting": {"source": "provider" if accounting.provider else "mcp", "menu": accounting.menu},
        "thresholds": asdict(THRESHOLDS),
        "arms": [_arm(arm) for arm in comparison.arms],
        "warnings": warnings_of(comparison),
        "limits": limits_of(comparison),
    }


def _arm(arm: ArmResult) -> dict[str, Any]:
    judgement = arm.judgement
    return {
        "name": arm.name,
        "verdict": judgement.verdict.value,
        "reason": judgement.reason,
        "p": judgement.p,
        "saving": judgement.saving,
        "change": arm.change,
        **asdict(arm.totals),
        "runs_left_out": len(arm.left_out),
        "tasks": [
            {"task": task or None, "tested": task in judgement.tasks, **asdict(totals)}
            for task, totals in arm.tasks.items()
        ],
        "tools": [{"tool": name, **asdict(tool)} for name, tool in sorted(arm.tools.items()) if tool.calls],
    }


def _run(arm: ArmResult, run: SessionSummary, left_out: str | None, comparison: Comparison) -> dict[str, Any]:
    return {
        "arm": arm.name,
        "task": run.task,
        "run": run.run,
        "verdict": run.verdict if run.judged else None,
        "left_out": left_out,
        "tokens": None if left_out else comparison.accounting.tokens(run),
        "cost": run.spent,
        "id": run.id,
        "sources": [portable(source) for source in run.sources],
        "retained": run.retained,
    }
