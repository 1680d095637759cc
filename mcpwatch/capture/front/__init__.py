"""The stdio front: a stdio server whose answers come from a remote one."""
