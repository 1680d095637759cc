"""The Textual app: one module per screen and per pane."""
