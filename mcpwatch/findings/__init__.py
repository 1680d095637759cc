"""Advice with a price, and what-if repricing."""
