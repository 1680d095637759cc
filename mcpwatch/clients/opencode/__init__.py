"""opencode, as observed in version 1.19.5."""
