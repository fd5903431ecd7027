"""Real daemons and Mosquitto: three that collect and one that estimates, beside one that does it all."""

import json
import re
import shlex
import subprocess
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

import yaml
from brokers import PATIENCE_S, Mosquitto, wait_until
from made_up_estimates import site_of
from shared_collector import INTERVALS, NODES

from tmsrd.collectors.mqtt import MqttCollector
from tmsrd.components import Channel
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.subscriber import subscription

SENDERS = ["west", "mid/dle", "east"]


def config_of(folder, name, url, nodes=NODES, **settings):
    (folder := folder / name.replace("/", "")).mkdir()
    network = {
        "nodes": {node: {"group": node[0]} for node in nodes},
        "links": [{"between": [one, other]} for one, other in pairwise(NODES)],
    }
    settings |= {"name": name, "interval": "1s", "state_dir": "state", "network": network}
    (folder / "tmsrd.yaml").write_text(yaml.safe_dump(settings | {"plugins": {"mqtt": {"url": url}}}, sort_keys=False))
    return folder / "tmsrd.yaml"


def test_three_collecting_daemons_give_the_same_estimates_as_one_that_collects_it_all(program, tmp_path, monkeypatch):
    (info := tmp_path / "shared_collector-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shared_collector\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tmsrd.collectors]\nshares = shared_collector:Shares\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(__file__).parents[1]}", prepend=":")
    signal, estimator = tmp_path / "first interval", {"tuning": {"enabled": False}}

    def collecting(*shares):
        return {"shares": {"shares": list(shares), "signal": str(signal)}}

    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(program, tmp_path))
        messages, url = stack.enter_context(subscription(broker.port)), broker.url
        relayed = {"mqtt": {"url": url, "senders": SENDERS, "wait": "10s"}}
        configs = [
            config_of(tmp_path, "alone", url, collectors=collecting(0, 1, 2), estimator=estimator),
            config_of(tmp_path, "core", url, collectors=relayed, estimator=estimator),
        ]
        for share, name in enumerate(SENDERS):
            nodes = NODES[2 * share :] + NODES[: 2 * share]
            configs.append(
                config_of(tmp_path, name, url, nodes, collectors=collecting(share), estimator={"use": "none"})
            )
        daemons = [stack.enter_context(running_daemon(config)) for config in configs]
        published, online = {"alone": [], "core": []}, set()

        def take():
            assert [daemon.log.read_text() for daemon in daemons if daemon.process.poll()] == []
            while not messages.empty():
                _, name, kind, *_ = (message := messages.get()).topic.split("/")
                if kind in ("coarse", "matrix", "summary"):
                    published[name].append(json.loads(message.payload) | {"name": None})
                elif kind == "status":
                    online.add(name)

        wait_until(lambda: take() or (len(online) == 5 and "collector: connected" in daemons[1].log.read_text()))
        signal.with_suffix(".new").write_text(str(int(time.time()) + 2))
        signal.with_suffix(".new").rename(signal)
        wait_until(lambda: take() or min(map(len, published.values())) == 3 * INTERVALS)
        assert "libtorch" not in Path(f"/proc/{daemons[2].process.pid}/maps").read_text()

    assert published["core"] == published["alone"]
    first, *_, before_last, last = published["core"][2::3]
    assert (first["sample_age_s"], before_last["readings_share"]) == (0, 1)
    assert last["readings_share"] < 0.8
    assert "sender east: sent no readings" in daemons[1].log.read_text().partition("is well again")[2]


def test_the_script_in_the_docs_gives_readings(program, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text().replace("\\\n", "")
    site, emitted, stop = site_of(interval_s=1), SimpleQueue(), Event()
    with Mosquitto(program, tmp_path) as broker:
        collector = MqttCollector(MqttCollector.Config(url=broker.url, senders=["billing"], wait=1), site)
        assert "connected with MQTT 5" in collector.probe().findings[0].text
        running = Thread(target=collector.run, args=[Channel(ready=lambda: None, emit=emitted.put, stop=stop)])
        running.start()
        page = page.replace("broker.example.net", "127.0.0.1").replace("1883", str(broker.port))
        command = re.search("^mosquitto_pub (.*)", page, re.MULTILINE)[1]

        def publish_until_heard():
            arguments = shlex.split(command.replace("1800000000", str(int(time.time()))))
            subprocess.run([program("mosquitto_pub"), *arguments], check=True, timeout=PATIENCE_S)
            return not emitted.empty()

        try:
            wait_until(publish_until_heard)
        finally:
            stop.set()
            running.join()
    rows, everyone = emitted.get().rows, site.network.end_index["*"]
    assert rows[["src", "dst", "bps"]].tolist() == [(0, everyone, 9.4e8), (everyone, 0, 6.1e8)]
