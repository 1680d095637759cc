"""The bridge: a stdio server whose answers come from a remote one."""
