"""Polls routers' octet counters over SNMP."""

from .collector import SnmpCollector

__all__ = ["SnmpCollector"]
