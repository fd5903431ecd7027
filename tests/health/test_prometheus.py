import re
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, Gauge
from prometheus_client.parser import text_string_to_metric_families
from small_site import SITE

from tmsrd import health
from tmsrd.demo.ports import free_port
from tmsrd.errors import TmsrdError
from tmsrd.health.gauges import Gauges
from tmsrd.plugins.prometheus import PrometheusPlugin

ROOT = Path(__file__).parents[2]
NAMES = ['a"b', "back\\slash", "Zürich", "<script>", "=1+1", "a/+/#", '"} 1\nup{job="x']


def get(port, path, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        answer = response.status, response.read().decode()
    connection.close()
    return answer


def plugin_on(listen):
    return PrometheusPlugin(PrometheusPlugin.Config.model_validate({"listen": listen}), SITE)


@pytest.fixture
def port():
    plugin = plugin_on(port := free_port())
    plugin.start()
    plugin.stop()
    plugin.start()  # as after a time-out or a reload
    yield port
    plugin.stop()
    health.adopt("test", [])
    health.unflag_all()


@pytest.mark.parametrize(
    ("written", "meant"),
    [(9000, "127.0.0.1:9000"), ("localhost:9000", "127.0.0.1:9000"), ("[::1]:9000", "[::1]:9000"), (":9000", None)],
)
def test_listen_is_on_loopback_unless_it_names_an_address(written, meant):
    assert PrometheusPlugin.Config().listen.host == "127.0.0.1"
    if meant:
        assert str(PrometheusPlugin.Config(listen=written).listen) == meant
    else:
        with pytest.raises(ValueError, match="is not an address and a port"):
            PrometheusPlugin.Config(listen=written)


def test_a_taken_port_is_a_clear_error(port):
    with pytest.raises(TmsrdError, match=f"cannot listen on 127.0.0.1:{port}: Address already in use"):
        plugin_on(port).start()


def test_a_web_site_cannot_reach_loopback_by_its_own_name(port):
    assert get(port, "/metrics", Host="rebound.example")[0] == 421
    assert get(port, "/metrics", Host=f"localhost:{port}")[0] == 200


def test_names_stay_text_and_messages_stay_out(port, program):
    gauge = Gauge("tmsrd_test_ratio", "A test.", ["node"], registry=CollectorRegistry())
    for name in NAMES:
        gauge.labels(name).set(1)
    health.adopt("test", gauge.collect())
    health.flag("store", "the disk", "free text", failing=True)
    text = get(port, "/metrics")[1]
    scraped = Gauges(text_string_to_metric_families(text))
    assert list(scraped.by("node", "tmsrd_test_ratio")) == NAMES
    assert scraped.by("effect", "tmsrd_problems")["failing"] >= 1
    assert "free text" not in text
    assert get(port, "/healthz")[0] == 503
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_each_alert_fires_when_it_should_and_not_before(program):
    rules, cases = ROOT / "etc" / "alerts.yaml", Path(__file__).with_name("alert_cases.yaml")
    subprocess.run([program("promtool"), "check", "rules", "--lint-fatal", rules], check=True)
    subprocess.run([program("promtool"), "test", "rules", cases], check=True)
    assert set(re.findall(r"alert: (\w+)", rules.read_text())) == set(
        re.findall(r"alertname: (\w+)", cases.read_text())
    )
