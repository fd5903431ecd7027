"""Says which sum a reading is of."""

import numpy as np
from numpy.typing import NDArray

from tmsrd.network import Network
from tmsrd.readings import Kind


def keys_of(rows: NDArray[np.void]) -> NDArray[np.int64]:
    """A number for each sum and origin."""
    src, dst, kind, origin = (rows[key].astype(np.int64) for key in ("src", "dst", "kind", "origin"))
    return (kind << 1 | origin) << 32 | src << 16 | dst


def describe(row: np.void, network: Network) -> str:
    names = network.routers if row["kind"] == Kind.LINK else network.ends
    return f"{names[row['src']]} -> {names[row['dst']]}"
