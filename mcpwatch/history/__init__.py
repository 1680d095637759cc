"""Totals over many sessions, from an index that outlives their files."""
