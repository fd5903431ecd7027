"""Fine samples from the packets on a mirror port, or in a file."""

from .collector import CaptureCollector

__all__ = ["CaptureCollector"]
