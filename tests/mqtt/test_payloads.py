import json
import re
from dataclasses import asdict, fields, replace
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from made_up_estimates import estimate_of, site_of

from tmsrd.components import Gap
from tmsrd.demo.subscriber import Assembler
from tmsrd.estimate import Summary
from tmsrd.plugins.mqtt import MqttPlugin
from tmsrd.plugins.mqtt.payloads import missing

SCHEMA = json.loads(files("tmsrd.plugins.mqtt").joinpath("schema.json").read_bytes())
AWKWARD = ["a/b", "+#", 'say "hi"', "Zürich, 1=2", "back\\", "NO", "=<script>%b"]


def messages(site, estimate, **settings):
    config = MqttPlugin.Config(url="mqtt://127.0.0.1", **settings)
    plugin = MqttPlugin(config, site)
    sent = [*plugin.parts(estimate, config.max_part_bytes), plugin.summary(estimate)]
    return [(message.topic.split("/", 2)[2], message.payload) for message in sent]


def on(topic, site):
    sent = messages(site, estimate_of(site), node_topics=True, influx=True)
    return [payload for name, payload in sent if name.startswith(topic)]


def test_every_json_payload_follows_the_schema_which_names_every_key():
    Draft202012Validator.check_schema(SCHEMA)
    site = site_of(AWKWARD, "AABBBCC")
    for topic in ("summary", "coarse", "matrix", "node"):
        strict = {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{topic}", "unevaluatedProperties": False}
        payloads = on(topic, site)
        assert payloads
        for payload in payloads:
            Draft202012Validator(strict).validate(json.loads(payload))
            Draft202012Validator(SCHEMA).validate(json.loads(payload))


def test_a_gap_follows_the_schema():
    gap = json.loads(missing("core", Gap(0, 120, 60, "lost")))
    Draft202012Validator(SCHEMA).validate(gap)
    assert (gap["start"], gap["end"], gap["end_utc"], gap["reason"]) == (0, 120, "1970-01-01T00:02:00Z", "lost")


def test_the_schema_rejects_an_error_on_a_row_that_is_not_validated():
    part = json.loads(on("matrix", site_of())[0])
    part["rows"][-1]["recent_error"] = 0.1
    assert not Draft202012Validator(SCHEMA).is_valid(part)


def test_the_default_topics_carry_every_field():
    site = site_of()
    estimate = estimate_of(site)
    sent = {topic: json.loads(payload) for topic, payload in messages(site, estimate)}
    assert list(sent) == ["coarse", "matrix/1", "summary"]
    assert {field.name: sent["summary"][field.name] for field in fields(Summary)} == asdict(estimate.summary)
    assert (sent["summary"]["start_utc"], sent["summary"]["interval_s"]) == ("2027-01-15T08:00:00Z", 60)
    assert sent["coarse"]["bps"][0][0] is None
    arrays = {"bps": "tm", "recent_error": "row_error", "sample_age_s": "row_sample_age_s"}
    for key in ("bps", "low", "high", "measured", "recent_error", "sample_age_s"):
        published = np.array([row[key] for row in sent["matrix/1"]["rows"]], np.float32)
        np.testing.assert_array_equal(published, getattr(estimate, arrays.get(key, key)))


def test_a_row_never_sampled_is_not_validated_wherever_it_appears():
    site = site_of()
    estimate = replace(estimate_of(site), row_error=np.full(3, 0.5, np.float32))
    sent = dict(messages(site, estimate, node_topics=True, influx=True))
    flat = [json.loads(sent[f"node/{node}"]) for node in site.network.nodes]
    for rows in (json.loads(sent["matrix/1"])["rows"], flat):
        assert [(row["validated"], row["recent_error"]) for row in rows] == [(True, 0.5), (True, 0.5), (False, None)]
    for line in sent["influx"].decode().splitlines()[:-1]:
        trust = "validated=false " if "src=vie" in line else "validated=true,recent_error=0.5,sample_age_s=600 "
        assert trust in line


LONG = [f"{index:03}" + "\N{GLOBE WITH MERIDIANS}" * 197 for index in range(12)]
SIZES = {
    "256 nodes, none grouped": ([f"n{index}" for index in range(256)], {}, 120_000),
    "rows longer than a part": ([f"n{index}" for index in range(150)], {"max_part_bytes": 8000}, 8000),
    "the longest names": (LONG, {"max_part_bytes": 8000}, 8000),
}


@pytest.mark.parametrize("case", SIZES)
def test_parts_fit_the_limit_and_add_up_to_the_estimate(case):
    nodes, settings, limit = SIZES[case]
    site = site_of(nodes, nodes, name=nodes[0])
    estimate = estimate_of(site)
    sent = messages(site, estimate, node_topics=True, influx=True, **settings)
    assert max(len(payload) for _, payload in sent) <= limit

    assembler = Assembler(nodes, nodes)
    *_, received = [assembler.add(SimpleNamespace(topic=f"tmsrd/x/{topic}", payload=data)) for topic, data in sent]
    np.testing.assert_array_equal(received.tm.astype(np.float32), estimate.tm)
    np.testing.assert_array_equal(received.coarse.astype(np.float32), estimate.coarse)
    parts = {topic: json.loads(payload) for topic, payload in sent if topic.startswith("matrix")}
    assert [(topic, part["part"], part["parts"]) for topic, part in parts.items()] == [
        (f"matrix/{number}", number, len(parts)) for number in range(1, len(parts) + 1)
    ]
    flat = [json.loads(payload) for topic, payload in sent if topic.startswith("node")]
    rates = [value for row in flat for key, value in row.items() if key.startswith("bps_")]
    np.testing.assert_array_equal(np.array(rates, np.float32), estimate.tm.ravel())
    assert sum(payload.count(b"\n") for topic, payload in sent if topic == "influx") == len(nodes) ** 2 + 1


@pytest.mark.parametrize("value", [1.2345679e15, 1.2345679e12, 1.2345679e-5, 1.2345679e-6, 1.2345679e-38, 3.4e38])
def test_the_longest_numbers_fit_and_move_no_pair_to_another_part(value):
    nodes = [f"n{index}" for index in range(120)]
    site = site_of(nodes, nodes)
    usual, longest = estimate_of(site), np.full((120, 120), value, np.float32)
    summary = replace(usual.summary, estimator="edtmsr-plus", model_id="f" * 64)
    estimate = replace(usual, summary=summary, coarse=longest, tm=longest, low=longest, high=longest)
    sent, usually = (messages(site, each, max_part_bytes=8000) for each in (estimate, usual))
    assert max(len(payload) for _, payload in sent) <= 8000
    assert [json.loads(data).get("dst") for _, data in sent] == [json.loads(data).get("dst") for _, data in usually]


def test_names_stay_text_in_topics_and_line_protocol():
    site = site_of(AWKWARD, "AABBBCC", name="my core")
    sent = dict(messages(site, estimate_of(site), node_topics=True, influx=True))
    levels = ["a%2Fb", "%2B%23", "say%20%22hi%22", "Z%C3%BCrich%2C%201%3D2", "back%5C", "NO", "%3D%3Cscript%3E%25b"]
    assert [json.loads(sent[f"node/{level}"])["src"] for level in levels] == AWKWARD
    lines = sent["influx"].decode().splitlines()
    assert lines[3 * 7 + 4].startswith(r"tmsrd_pair,dst=back%5C,name=my\ core,src=Zürich\,\ 1\=2 bps=")
    assert lines[6].startswith(r"tmsrd_pair,dst=\=<script>%b,name=my\ core,src=a/b bps=")
    assert {f"bps_{name}" for name in AWKWARD} <= json.loads(sent["node/NO"]).keys()
    assert lines[-1].startswith(r"tmsrd_summary,name=my\ core total_bps=")
    assert ',estimator="shares",recent_error=0.25,' in lines[-1]
    assert lines[-1].endswith(",links_ignored=false,interval_s=60 1800000000000000000")


def test_line_protocol_has_every_number_and_leaves_out_what_is_unknown():
    site = site_of()
    estimate = estimate_of(site)
    estimate.low[0, 1] = estimate.high[0, 1] = np.nan
    lines = dict(messages(site, estimate, influx=True))["influx"].decode().splitlines()[:-1]
    found = [dict(field.split("=") for field in line.split()[1].split(",")) for line in lines]
    assert "low" not in found[1]
    for key, array in {"bps": estimate.tm, "low": estimate.low, "high": estimate.high}.items():
        np.testing.assert_array_equal(np.array([each.get(key, "nan") for each in found], np.float32), array.ravel())
    assert [each["measured"] == "true" for each in found] == estimate.measured.ravel().tolist()


BINARY = {
    "awkward names": (AWKWARD, 120_000),
    "whole rows": ([f"n{index}" for index in range(100)], 8000),
    "rows longer than a part": ([f"n{index}" for index in range(450)], 8000),
    "the longest names": (LONG, 8000),
}


@pytest.mark.parametrize("case", BINARY)
def test_the_decoder_in_the_docs_reads_the_binary_matrix(case):
    page = (Path(__file__).parents[2] / "docs" / "topics.md").read_text()
    (decoder,) = re.findall(r"```python\n(def decode.*?)```", page, re.DOTALL)
    assert decoder.count("\n") == 5
    exec(decoder, scope := {"json": json, "np": np})

    nodes, limit = BINARY[case]
    site, index = site_of(nodes, ["all"] * len(nodes)), {node: number for number, node in enumerate(nodes)}
    estimate, cells = estimate_of(site), {}
    sent = messages(site, estimate, encoding="binary", max_part_bytes=limit)
    assert max(len(payload) for _, payload in sent) <= limit
    for part, values in (scope["decode"](payload) for topic, payload in sent if topic.startswith("matrix")):
        assert [row["validated"] for row in part["rows"]] == [row["src"] != nodes[-1] for row in part["rows"]]
        where = np.ix_([index[row["src"]] for row in part["rows"]], [index[dst] for dst in part["dst"]])
        for key in values.dtype.names:
            cells.setdefault(key, np.full(estimate.tm.shape, np.nan))[where] = values[key]
    for key, array in zip(cells, (estimate.tm, estimate.low, estimate.high, estimate.measured), strict=True):
        np.testing.assert_array_equal(cells[key], array)
