"""The parts of the screen that replays several arms beside each other."""
