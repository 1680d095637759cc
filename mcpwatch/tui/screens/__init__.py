"""The screens that fill the terminal, and the list of sessions that leads to them."""
