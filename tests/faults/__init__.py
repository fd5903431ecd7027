"""Faults done to the real daemon. test_short.py is the form for CI, and `make faults` runs full.py."""
