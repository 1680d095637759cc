"""Produce arms: run an agent, probe a server, or send recorded calls again."""
