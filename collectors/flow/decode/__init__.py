"""Turns batches of datagrams into flow records."""

from .decoder import Decoder

__all__ = ["Decoder"]
