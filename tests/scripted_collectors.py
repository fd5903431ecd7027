"""Collectors that misbehave in set ways. A child process must be able to import them."""

import os
import signal
import sys
import time

from tmsrd import health
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings


def report(channel, *numbers):
    channel.emit(Readings.of(0, range(len(numbers)), 0, numbers))


class Steady:
    """Reports its process id and whether it has torch, and once more when it is stopped."""

    def run(self, channel):
        report(channel, os.getpid(), "torch" in sys.modules)
        channel.ready()
        channel.stop.wait()
        report(channel, 7)


class Deaf:
    def run(self, channel):
        report(channel, os.getpid())
        channel.ready()
        time.sleep(600)


class Refusing:
    def run(self, channel):
        raise TmsrdError("the port is taken.")


class Dying:
    """Reports how many lives it has had. The first ends by a signal, and the second by a bug."""

    def run(self, channel):
        channel.ready()
        channel.save(channel.saved + b"x")
        report(channel, len(channel.saved))
        if not channel.saved:
            os.kill(os.getpid(), signal.SIGKILL)
        if channel.saved == b"x":
            raise KeyError("oops")
        channel.stop.wait()


class Hanging:
    """Its first life ends in a call that never returns, while its process's other threads go on."""

    def run(self, channel):
        is_first = not channel.saved
        channel.save(b"x")
        health.flag("collect", "from the child", "it is stuck.")
        channel.ready()
        report(channel, is_first)
        time.sleep(600) if is_first else channel.stop.wait()


class Counting:
    """Reports its number, its process id, and how many came before it by what they kept and what they saved."""

    def __init__(self, number):
        self._number = number

    def run(self, channel):
        report(channel, self._number, os.getpid(), len(channel.kept), len(channel.saved))
        channel.ready()
        channel.stop.wait()
        channel.kept[self._number] = True
        channel.save(channel.saved + b"x")
