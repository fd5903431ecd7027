"""The system programs that benchmarks run."""

import getpass
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tmsrd.demo.ports import free_port


def program(name: str) -> str:
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or sys.exit(f"install {name} first.")


@contextmanager
def mosquitto() -> Iterator[int]:
    """A broker on loopback. Gives its port."""
    port = free_port()
    with TemporaryDirectory() as folder:
        config = Path(folder, "mosquitto.conf")
        config.write_text(f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\nallow_anonymous true\n")
        with subprocess.Popen([program("mosquitto"), "-c", config], stderr=subprocess.DEVNULL) as broker:
            try:
                yield port
            finally:
                broker.kill()
