"""The SQLite store of readings and estimates, which is also the plugins' outbox."""

from tmsrd.store.store import Store

__all__ = ["Store"]
