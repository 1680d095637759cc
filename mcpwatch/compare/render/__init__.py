"""A comparison as text, HTML, Markdown and JSON."""
