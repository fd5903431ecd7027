"""`tmsrd run` between two snmpd and Mosquitto, with mosquitto_sub as the subscriber. All are real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread

import yaml
from brokers import PATIENCE_S, Mosquitto, wait_until
from processes import descendants, is_running

from tmsrd.config import load_config
from tmsrd.demo.ports import free_port
from tmsrd.health.line import ask
from tmsrd.store import Store

OID = "1.3.6.1.4.1.32473.1"
# snmpd's pass_persist protocol, for a counter of one octet a microsecond.
COUNTER = """
while read -r command; do
    if [ "$command" = PING ]; then echo PONG; continue; fi
    read -r oid || exit
    printf '%s\\ncounter64\\n%s\\n' "$oid" "${EPOCHREALTIME/[.,]/}"
done
"""
COUNTER_BPS = 8e6
NODES = {"ams": {"group": "west"}, "par": {"group": "west"}, "vie": {"group": "east"}}
WATCHDOG_S = 120


@contextmanager
def process(command, **options):
    with subprocess.Popen(command, **options) as started:
        try:
            yield started
        finally:
            started.kill()


class Device:
    def __init__(self, stack, program, folder, src, dst):
        folder.mkdir()
        (folder / "counter.sh").write_text(COUNTER)
        (folder / "conf").write_text(
            f"rocommunity sesame 127.0.0.1\npass_persist .{OID} /bin/bash {folder}/counter.sh\n"
        )
        port = free_port(socket.SOCK_DGRAM)
        command = [program("snmpd"), "-f", "-C", "-c", folder / "conf", "-Lf", folder / "log", f"udp:127.0.0.1:{port}"]
        environment = os.environ | {"SNMP_PERSISTENT_DIR": str(folder), "MIBS": ""}
        self.process = stack.enter_context(process(command, env=environment))
        counters = [{"oid": f"{OID}.0", "src": src, "dst": dst}]
        self.section = {"host": "127.0.0.1", "port": port, "community": "sesame", "refresh": "0s", "counters": counters}


class Subscriber:
    """Its session outlasts a restart of the broker, so it misses nothing that the broker took."""

    def __init__(self, stack, program, port):
        command = [
            program("mosquitto_sub"),
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            *["-c", "-i", "audit", "-q", "1", "-v", "-t", "#"],
        ]
        subprocess.run([*command, "-E"], check=True, timeout=PATIENCE_S)
        self.closings = []  # the payloads of `summary` and `missing`, in order of arrival
        self.parts = {"coarse": [], "matrix/1": []}
        self.status = None
        lines = stack.enter_context(process(command, stdout=subprocess.PIPE, text=True)).stdout
        Thread(target=self._listen, args=(os.fdopen(os.dup(lines.fileno())),), daemon=True).start()

    def _listen(self, lines):
        with lines:
            for line in lines:
                topic, _, payload = line.removeprefix("tmsrd/default/").strip().partition(" ")
                if topic == "status":
                    self.status = payload
                elif topic in ("summary", "missing", *self.parts):
                    self.parts.get(topic, self.closings).append(json.loads(payload))

    def cells(self, after=0):
        """The start and the two measured cells of each estimate, from this position on. None is unknown."""
        return [(part["start"], part["bps"][0][1], part["bps"][1][0]) for part in self.parts["coarse"][after:]]


class Rig:
    """`with` starts all but the daemon."""

    def __init__(self, program, folder):
        self.program, self.folder, self.state = program, folder, folder / "state"
        self.config, self.environment = folder / "tmsrd.yaml", {}
        self.command = [sys.executable, "-P", "-m", "tmsrd"]
        self.daemon, self.log, self.notices = None, [], []

    def __enter__(self):
        with ExitStack() as stack:
            broker = Mosquitto(self.program, self.folder, persistent=True, settings="max_queued_messages 0")
            self.broker = stack.enter_context(broker)
            self.subscriber = Subscriber(stack, self.program, broker.port)
            ends = ("west", "east"), ("east", "west")
            self.devices = [Device(stack, self.program, self.folder / src, src, dst) for src, dst in ends]
            self._stand_in_for_systemd(stack)
            self.settings = {
                "interval": "1s",
                "state_dir": "state",
                "network": {"nodes": dict(NODES)},
                "collectors": {"snmp": {"devices": [device.section for device in self.devices]}},
                "plugins": {"mqtt": broker.section()},
            }
            self.write_config()
            stack.callback(lambda: self.daemon and self.kill())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure, *_):
        self._stack.close()
        if failure:
            print("The daemon's log ends:\n", *self.log[-40:], sep="", file=sys.stderr)

    def write_config(self):
        self.config.write_text(yaml.safe_dump(self.settings, sort_keys=False))

    def start(self):
        command = [*self.command, "run", "-c", self.config]
        self.daemon = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | self.environment, start_new_session=True
        )
        self._logging = Thread(target=self._read_log, args=(self.daemon.stderr,), daemon=True)
        self._logging.start()

    def kill(self, *, children_too=True):
        """Returns once the children have ended too, if need be by themselves."""
        if self.daemon.poll() is None:
            (os.killpg if children_too else os.kill)(self.daemon.pid, signal.SIGKILL)
        self._wait_for_the_end()

    def stop(self):
        self.daemon.terminate()
        assert self._wait_for_the_end() == 0

    def collector_pid(self):
        family = descendants(self.daemon.pid)
        return next(
            pid for pid in family if is_running(pid) and b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )

    def store(self):
        return Store(self.state, load_config(self.config, components=False).site, read_only=True)

    def problems(self):
        """What `tmsrd status` would list."""
        return {problem.subject: problem.message for problem in ask(self.state).problems}

    @contextmanager
    def saying(self, *texts):
        """What is done inside must make the daemon log these."""
        since = len(self.log)
        yield
        for text in texts:
            self.wait_until(lambda text=text: any(text in line for line in self.log[since:]))

    def wait_until(self, condition):
        def or_ended():
            assert self.daemon.poll() is None, "the daemon has ended"
            return condition()

        return wait_until(or_ended)

    def wait_for_estimates(self, count=1, *, since):
        """Until this many more have come with both cells measured, for intervals from `since` on."""
        position = len(self.subscriber.parts["coarse"])
        self.wait_until(lambda: sum(row[0] >= since and all(row) for row in self.subscriber.cells(position)) >= count)

    def _wait_for_the_end(self):
        code, self.daemon = self.daemon.wait(PATIENCE_S), None
        self._logging.join(PATIENCE_S)
        assert not self._logging.is_alive(), "a child has outlived the daemon"
        return code

    def _read_log(self, lines):
        with lines:
            for line in lines:
                self.log.append(line)

    def _stand_in_for_systemd(self, stack):
        line = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        line.bind("")
        name = line.getsockname()[1:].decode()
        self.environment |= {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": str(WATCHDOG_S * 10**6)}

        def listen():
            while notice := line.recv(9999):
                self.notices.append(notice.decode())

        thread = Thread(target=listen, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(line.shutdown, socket.SHUT_RDWR)
