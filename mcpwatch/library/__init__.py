"""Find, load, follow and label sessions."""
