"""Counters' recent values, kept across a restart, which is then only a pause between two polls.

Their times are monotonic, so they hold only while this host has neither rebooted, slept nor had its clock stepped.
"""

import logging
import zlib
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter

from .poller import Memory, Poller
from .timing import CLOCK_STEP_S

log = logging.getLogger(__name__)

FORMAT = 1
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Baselines(NamedTuple):
    offset: float  # of the wall clock from the monotonic one
    start: int  # of the next interval to emit
    pollers: dict[str, Memory]


_JSON = TypeAdapter(
    Baselines, config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex", ser_json_inf_nan="constants")
)


def dump(pollers: Sequence[Poller], offset: float, start: int) -> bytes:
    memories = {key: poller.memory() for key, poller in _by_key(pollers).items()}
    return zlib.compress(_JSON.dump_json(Baselines(offset, start, memories)), level=1)


def restore(pollers: Sequence[Poller], saved: bytes, offset: float) -> int | None:
    """Give each poller what still holds. Returns the next interval to emit, or None if nothing does."""
    if not saved:
        return None
    try:
        baselines = _JSON.validate_json(zlib.decompress(saved))
    except (zlib.error, ValueError):
        log.warning("The saved SNMP counters cannot be read, so rates start afresh.")
        return None
    kept = {key: poller for key, poller in _by_key(pollers).items() if key in baselines.pollers}
    if not kept or abs(offset - baselines.offset) > CLOCK_STEP_S:
        log.info("SNMP rates start afresh: this host has rebooted, its clock was stepped, or every device has changed.")
        return None
    for key, poller in kept.items():
        poller.recall(baselines.pollers[key])
    return baselines.start


def _by_key(pollers: Sequence[Poller]) -> dict[str, Poller]:
    """The boot id, which is random and is not saved, also keeps a community from being guessed from its key."""
    boot = BOOT_ID.read_text()
    return {sha256(repr((FORMAT, boot, poller.identity)).encode()).hexdigest(): poller for poller in pollers}
