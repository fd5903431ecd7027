"""Real Mosquitto on loopback, and waiting for things to happen."""

import getpass
import socket
import subprocess
import time
from contextlib import contextmanager

PATIENCE_S = 120  # only a failing test waits this long


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mosquitto(program, folder, port, settings="allow_anonymous true"):
    """`settings` follow the listener on `port`, and may add others."""
    config = folder / "mosquitto.conf"
    config.write_text(
        f"per_listener_settings true\nuser {getpass.getuser()}\nlog_dest none\nlistener {port} 127.0.0.1\n{settings}\n"
    )
    with subprocess.Popen([program("mosquitto"), "-c", config]) as broker:
        try:
            wait_until(lambda: broker.poll() is not None or is_listening(port))
            assert broker.poll() is None
            yield broker
        finally:
            broker.kill()


def topics_until(messages, last):
    """The messages of a subscription up to the first whose topic ends with `last`."""
    taken = [messages.get(timeout=PATIENCE_S)]
    while not taken[-1].topic.endswith(last):
        taken.append(messages.get(timeout=PATIENCE_S))
    return taken
