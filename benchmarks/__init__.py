"""The speed suite: `make bench`."""
