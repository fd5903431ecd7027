"""The line by which `tmsrd status` asks a running daemon: a Unix socket in its state folder, which is private."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from socketserver import StreamRequestHandler, UnixStreamServer
from threading import Thread

from tmsrd.errors import TmsrdError
from tmsrd.health.verdict import Problem, Verdict, judge

NAME = "status.sock"
ANSWER_S = 5


class _Answer(StreamRequestHandler):
    """Reads nothing: to connect is to ask."""

    timeout = ANSWER_S

    def handle(self) -> None:
        with suppress(OSError):  # the asker has left
            self.wfile.write(json.dumps(asdict(judge())).encode())


@contextmanager
def answering(folder: Path) -> Iterator[None]:
    """Only for the holder of the folder's lock, as it replaces the socket that a killed daemon left."""
    path = folder / NAME
    try:
        path.unlink(missing_ok=True)
        with _address(folder) as address:
            server = UnixStreamServer(address, _Answer)
        path.chmod(0o600)
    except OSError as error:
        raise TmsrdError(f"cannot make {path}: {error.strerror}. Keep `state_dir` on a local disk with room.") from None
    with server:
        Thread(target=server.serve_forever, name="status", daemon=True).start()
        try:
            yield
        finally:
            server.socket.shutdown(socket.SHUT_RD)  # ends the thread's wait at once
            server.shutdown()
            path.unlink(missing_ok=True)


def ask(folder: Path) -> Verdict:
    try:
        with socket.socket(socket.AF_UNIX) as line, _address(folder) as address:
            line.settimeout(ANSWER_S)
            line.connect(address)
            with line.makefile("rb") as stream:
                answer = json.load(stream)
    except (FileNotFoundError, NotADirectoryError, ConnectionError, json.JSONDecodeError):
        raise TmsrdError(
            f"no tmsrd is running with its state in {folder}. Start it, or see why it stopped: journalctl -u tmsrd"
        ) from None
    except PermissionError:
        raise TmsrdError(f"only root and the daemon's user may look into {folder}. Use sudo.") from None
    except (TimeoutError, BlockingIOError):
        raise TmsrdError(
            f"the daemon gave no answer in {ANSWER_S} s, so it is suspended, overloaded or stuck. "
            "Check the host's load, or restart it."
        ) from None
    problems = tuple(Problem(**problem) for problem in answer["problems"])
    return Verdict(answer["state"], answer["headline"], problems, tuple(map(tuple, answer["facts"])))


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, and this one is short whatever the folder's is."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{NAME}"
    finally:
        os.close(descriptor)
