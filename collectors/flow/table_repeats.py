"""Finds the flow records that several files share, as a day's file and an hour's do."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .flows import Flows

log = logging.getLogger(__name__)

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, with its bits well mixed


def without_repeats(files: Sequence[Sequence[Flows]]) -> list[Flows]:
    """All but the records that an earlier file has. Equal ones within a file are flows that differ in their ports."""
    parts = [part for own in files for part in own]
    if len(files) < 2 or not parts:
        return parts
    file = np.repeat(np.arange(len(files)), [sum(map(len, own)) for own in files])
    _, first, record = np.unique(np.concatenate(list(map(_digests, parts))), return_index=True, return_inverse=True)
    is_new = file == file[first][record]
    if not is_new.all():
        log.info("%d flow records are in more than one file, and count once.", np.count_nonzero(~is_new))
    masks = np.split(is_new, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
    return [part.take(mask) for part, mask in zip(parts, masks, strict=True) if mask.any()]


def _digests(flows: Flows) -> NDArray[np.uint64]:
    """64 bits for each record. A zero counts as a column that is absent."""
    digest = np.zeros(len(flows), np.uint64)
    columns = [flows.exporter, flows.start_ms, flows.end_ms, flows.octets, flows.egress]
    for column in [*columns, *vars(flows.src).values(), *vars(flows.dst).values()]:
        if column is not None:
            words = column.view(np.uint64).reshape(-1, 2).T if column.dtype == "S16" else [column.astype(np.uint64)]
            for word in words:
                mixed = (digest ^ word) * MULTIPLIER
                digest = np.where(word != 0, mixed ^ (mixed >> np.uint64(32)), digest)
        digest *= MULTIPLIER
    return digest
