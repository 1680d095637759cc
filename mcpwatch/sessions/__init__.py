"""Find the files of a session, load them, and follow them as they grow."""
