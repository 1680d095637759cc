"""Arms, statistics and alignment."""
