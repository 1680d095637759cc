"""Codex, as observed in version 0.177.4."""
