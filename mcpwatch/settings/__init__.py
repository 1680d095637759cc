"""Folders and the user's config."""
