"""Price a recorded session under another setup."""
