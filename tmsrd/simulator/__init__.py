"""Simulated networks: their traffic, and devices that report it over real protocols."""
