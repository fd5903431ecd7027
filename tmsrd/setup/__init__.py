"""A first config, and the check of one against the real devices."""
