"""A comparison as plain data, for JSON and for a snapshot."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from mcpwatch.compare import estimates
from mcpwatch.compare.answers import COMPLETION_DROP
from mcpwatch.compare.comparison import ArmResult, Comparison
from mcpwatch.compare.render.notes import limits_of, setup_of, warnings_of
from mcpwatch.metrics.summary import SessionSummary

FORMAT_VERSION = 1


def comparison_json(comparison: Comparison) -> str:
    runs = [_run(arm, run, cause, comparison) for arm in comparison.arms for run, cause in arm.every_run]
    document = {
        "format": FORMAT_VERSION,
        "tokenizer": comparison.tokenizer,
        **comparison_data(comparison),
        "runs": runs,
    }
    return json.dumps(document, indent=1) + "\n"


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    """All that is derived from the runs."""
    accounting = comparison.accounting
    return {
        "accounting": {"source": "provider" if accounting.provider else "mcp", "menu": accounting.menu},
        "thresholds": {
            "runs_per_task": 1,
            "runs_per_arm": estimates.MIN_RUNS,
            "completion_drop": COMPLETION_DROP,
            "significance": estimates.SIGNIFICANCE,
            "permutations": estimates.SHUFFLES,
            "seed": estimates.SEED,
        },
        "sentence": comparison.sentence,
        "setup": setup_of(comparison),
        "arms": [_arm(arm) for arm in comparison.arms],
        "warnings": warnings_of(comparison),
        "limits": limits_of(comparison),
    }


def _arm(arm: ArmResult) -> dict[str, Any]:
    judgement = arm.judgement
    answers, difference = judgement.answers, judgement.difference
    return {
        "name": arm.name,
        "verdict": judgement.verdict.value,
        "reason": judgement.reason,
        "sentence": judgement.sentence,
        "answers": answers and {name: asdict(each) for name, each in answers._asdict().items()},
        "now_failing": [task for task in judgement.now_failing if task],
        "difference": difference
        and {
            "per": difference.per,
            "tokens": difference.tokens,
            "cost": difference.cost,
            "parts": [part._asdict() for part in difference.parts],
        },
        "definitions": [asdict(each) for each in arm.definitions],
        "rerun": next((to_builtins(run.rerun) for run in arm.runs if run.rerun), None),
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
        "sources": [_without_root(source) for source in run.sources],
        "retained": run.retained,
    }


def _without_root(source: str) -> str:
    """A path from the current folder, or else just the file's name, since a comparison is shared."""
    path = Path(source)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else path.name
