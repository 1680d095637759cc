"""The fold: records and transcript events in, sessions and figures out. It does no I/O."""
