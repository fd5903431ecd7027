"""NetFlow, IPFIX and sFlow.

listen ─ Batch ─▶ decode ─ Flows ─▶ meter (cuts, mapping, coverage, sums) ─▶ Readings
"""

from .collector import FlowCollector

__all__ = ["FlowCollector"]
