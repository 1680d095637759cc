"""Keep secrets out of what mcpwatch stores, shows and exports. The stdio tee imports this, so it imports nothing."""
