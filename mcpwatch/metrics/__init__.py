"""Every figure about a session: sizes, call statistics, the menu, and the summary that holds them."""
