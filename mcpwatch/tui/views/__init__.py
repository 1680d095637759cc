"""The views under the four panes."""
