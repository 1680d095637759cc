"""Gemini CLI, as observed in version 0.72.0."""
