"""Captures and flow records as INPUT. The collectors read them, as they would have from the wire."""

import logging
import re
import time
from collections.abc import Sequence
from pathlib import Path

from tmsrd.components import installed
from tmsrd.config import Config
from tmsrd.errors import TmsrdError
from tmsrd.files.csv_layout import header_has
from tmsrd.files.history import History
from tmsrd.files.rules import names_of

log = logging.getLogger(__name__)

CAPTURE_ENDINGS = (".pcap", ".pcapng", ".cap")
FLOW_COLUMNS = (("ts", "ibyt"), ("packets", "bytes"))  # of nfdump 1.7.1, and of later ones and pmacct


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


def is_flow_csv(path: Path) -> bool:
    return not header_has(path, ("src", "dst", "bps")) and any(header_has(path, columns) for columns in FLOW_COLUMNS)


def read_flow_csv(paths: Sequence[Path], config: Config) -> History:
    """What nfdump or pmacct wrote."""
    flow = installed("collectors")["flow"].load()
    records = flow.read_tables(paths, config.site.interval_s)
    if not records.parts:
        raise TmsrdError(f"{names_of(paths)}: there are no flow records. Print them again, with a wider filter.")
    if time.timezone or time.daylight:
        log.warning(
            "nfdump and pmacct print local time, and this machine is on %s, but their times are read as UTC. "
            "Unless they ran with TZ=UTC, print the records again with it.",
            time.tzname[0],
        )
    if "flow" in (config.document.data.get("collectors") or {}):
        collector = config.build_collector("flow")
    else:
        collector = flow.for_exporters(records.exporters, names_of(paths), config.site)
    return History.of(collector.replay_records(records))
