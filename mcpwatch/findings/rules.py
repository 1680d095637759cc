"""Every rule, and the one way to run them."""

from mcpwatch.findings.deferral import deferral_findings
from mcpwatch.findings.evidence import Evidence
from mcpwatch.findings.finding import Finding, ranked
from mcpwatch.findings.menus import heavy_definitions, menu_churn, unused_tools
from mcpwatch.findings.protocol import protocol_findings
from mcpwatch.findings.results import oversize_results, repeated_results
from mcpwatch.findings.retries import retry_prone

RULES = (
    deferral_findings,
    unused_tools,
    heavy_definitions,
    menu_churn,
    oversize_results,
    retry_prone,
    repeated_results,
    protocol_findings,
)


def find(evidence: Evidence) -> list[Finding]:
    return ranked([draft for rule in RULES for draft in rule(evidence)])
