"""GitHub Copilot CLI, as observed in version 1.0.102."""
