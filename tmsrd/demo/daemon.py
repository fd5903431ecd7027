"""The real daemon, as a child process."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tmsrd.errors import TmsrdError

STOP_S = 30
LOG_LINES_SHOWN = 15


class Daemon:
    """It logs to a file beside its config. `through` is a program that takes the command's place in its process."""

    def __init__(self, config: Path, through: Sequence[str] = ()) -> None:
        self.log = config.with_name("daemon.log")
        with self.log.open("wb") as log:
            # -P keeps a folder called tmsrd in the working directory from standing in for the installed package.
            command = [*through, sys.executable, "-P", "-m", "tmsrd", "run", "-c", str(config)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def failure(self, what: str) -> TmsrdError:
        lines = self.log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return TmsrdError("\n".join([f"{what} Its log ends:", *lines]))


@contextmanager
def running_daemon(config: Path, through: Sequence[str] = ()) -> Iterator[Daemon]:
    daemon = Daemon(config, through)
    try:
        yield daemon
    finally:
        try:
            daemon.process.terminate()
            daemon.process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            raise daemon.failure(f"the daemon did not stop within {STOP_S} s, and was killed.") from None
        finally:
            daemon.process.kill()
            daemon.process.wait()
