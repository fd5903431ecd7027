"""Captures as INPUT. The collectors read them, as they would have from the wire."""

import re
from collections.abc import Sequence
from pathlib import Path

from tmsrd.components import installed
from tmsrd.config import Config
from tmsrd.files.history import History

CAPTURE_ENDINGS = (".pcap", ".pcapng", ".cap")


def is_capture(path: Path) -> bool:
    """`tcpdump -C` numbers its files after the ending."""
    return re.sub(r"\d+$", "", path.suffix.lower()) in CAPTURE_ENDINGS


def read_captures(paths: Sequence[Path], config: Config) -> History:
    """All together, because templates, flows and intervals run on from one file into the next."""
    flow = installed("collectors")["flow"].load()
    sections = config.document.data.get("collectors") or {}
    traffic = [path for path in paths if "capture" in sections and not flow.is_export(path)]
    export, batches = [path for path in paths if path not in traffic], []
    if export:
        collector = config.build_collector("flow") if "flow" in sections else flow.for_captures(export, config.site)
        batches += collector.replay(export)
    if traffic:
        batches += config.build_collector("capture").replay(traffic)
    return History.of(batches)
