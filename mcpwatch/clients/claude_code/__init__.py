"""Claude Code, as observed in version 2.1.358 and in transcripts from earlier ones."""
