"""`tmsrd flows`."""

import csv
import sys
from pathlib import Path

import click

from tmsrd.cli.options import PATH
from tmsrd.components import installed


@click.command("flows")
@click.argument("capture", type=PATH)
def command(capture: Path) -> None:
    """Print the flow records of a capture as CSV.

    CAPTURE is a pcap or pcapng file of NetFlow v5 or v9, IPFIX or sFlow v5, to any UDP port. Octets are those of IP
    packets, not scaled by the sampling rate. The rate is empty where a sampler is named but its rate never came.
    """
    csv.writer(sys.stdout, lineterminator="\n").writerows(installed("collectors")["flow"].load().record_rows(capture))
