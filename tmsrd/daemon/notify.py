"""Tells systemd how the daemon is doing, as in sd_notify(3)."""

import logging
import os
import socket
import time

log = logging.getLogger(__name__)

SEND_S = 5
MORE_S = 120
FEED_EVERY_S = 0.5  # at most


def notify(state: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.settimeout(SEND_S)
            line.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        log.warning("cannot notify systemd at %s: %s", address, error)


class Watchdog:
    """Only finished work feeds it. The unit's WatchdogSec is the slack beyond two intervals."""

    def __init__(self) -> None:
        self._slack_us = int(os.environ.get("WATCHDOG_USEC", 0))
        self._fed_at = 0.0

    def allow_for(self, interval_s: int) -> None:
        if self._slack_us:
            notify(f"WATCHDOG_USEC={self._slack_us + 2 * interval_s * 10**6}")

    def ask_for_time(self) -> None:
        """For long work that is getting on, and that a start or a stop has to wait for."""
        self.feed()
        notify(f"EXTEND_TIMEOUT_USEC={MORE_S * 10**6}")

    def feed(self) -> None:
        if self._slack_us and time.monotonic() - self._fed_at > FEED_EVERY_S:
            self._fed_at = time.monotonic()
            notify("WATCHDOG=1")
