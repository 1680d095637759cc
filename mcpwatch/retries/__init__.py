"""What became of each call, and which calls are retries."""
