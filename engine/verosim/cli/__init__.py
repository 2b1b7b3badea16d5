"""The `verosim` command."""
