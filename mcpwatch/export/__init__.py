"""Export sessions as rows, as recordings to share, and as OpenTelemetry spans."""
