"""The screen that replays several arms beside each other."""
