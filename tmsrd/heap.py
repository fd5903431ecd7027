"""Spares the page faults of work that allocates and frees the same arrays over and over."""

import numpy as np


def keep_freed_memory() -> None:
    """After freeing a block this large, glibc stops handing memory back only to fault it in again (mallopt(3))."""
    np.empty(30 << 20, np.uint8)
