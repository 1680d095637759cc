"""Figures as TOML, written and read."""
