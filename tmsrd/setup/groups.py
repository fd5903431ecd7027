"""Forms a draft's groups by k-means, on the best measure of nearness that its sources gave."""

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.grouping import by_kmeans, path_lengths
from tmsrd.setup.draft import GUESS, Draft

USUAL_SIZE = 4  # the paper's scale factor


def form_groups(draft: Draft, size: int | None) -> None:
    """With no `size`, only where the sources name no groups and say enough to form some."""
    if size is None and (len(draft.nodes) <= USUAL_SIZE or any(node.group for node in draft.nodes.values())):
        return
    found = _points(draft)
    if size and size > 1 and not found:
        raise TmsrdError("forming groups needs links that reach every node, or a history. Add one, or name the groups.")
    names: list[str | None] = [None] * len(draft.nodes)
    if found and size != 1:
        measure, points = found
        mark = ""
        groups = by_kmeans(points, size or USUAL_SIZE)
        while not draft.nodes.keys().isdisjoint(mark + group for group in groups):
            mark += "g"
        names = [mark + group for group in groups]
        draft.comments["nodes"] = f"{GUESS} groups by k-means on {measure}. Use the regions that you can measure"
    for node, name in zip(draft.nodes.values(), names, strict=True):
        node.group = name


def _points(draft: Draft) -> tuple[str, NDArray[np.float64]] | None:
    # A topology gives places only where it has no metrics.
    if draft.nodes.keys() <= draft.places.keys():
        return "the nodes' places", np.array([draft.places[name] for name in draft.nodes])
    if draft.links and np.isfinite(lengths := path_lengths(draft.network())).all():
        return "network distance", lengths
    if draft.mean_bps is not None and np.nansum(draft.mean_bps) > 0:
        # Nodes are near if they exchange traffic with the same others. The root keeps a hub from deciding alone.
        exchanged = np.nan_to_num(draft.mean_bps) + np.nan_to_num(draft.mean_bps.T)
        np.fill_diagonal(exchanged, 0)
        np.fill_diagonal(exchanged, exchanged.max(axis=1))
        return "their traffic", np.sqrt(exchanged / np.maximum(exchanged.sum(axis=1, keepdims=True), 1))
    return None
