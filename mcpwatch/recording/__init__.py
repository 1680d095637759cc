"""The recording format, written and read."""
