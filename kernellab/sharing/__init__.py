"""Running, verifying and sharing notebooks."""
