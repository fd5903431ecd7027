"""Traffic matrix super-resolution daemon."""
