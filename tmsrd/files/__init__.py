"""Readings from files, and estimates to files."""

from tmsrd.files.history import History
from tmsrd.files.inputs import read_inputs
from tmsrd.files.series import Series, read_series

__all__ = ["History", "Series", "read_inputs", "read_series"]
