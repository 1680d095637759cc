"""A session's figures as tables, JSON and TOML snapshots."""
