"""`tmsrd train` and `tmsrd evaluate`, on a simulated series."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from simulated import START, STEP

from tmsrd.cli import main
from tmsrd.simulator.traffic import simulate

NETWORK, TM = simulate(9, 8, 160)


@pytest.fixture
def tmsrd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("series.npz", tm=TM, time=START + STEP * np.arange(len(TM)), nodes=NETWORK.nodes)
    np.savez("short.npz", tm=TM[:2], time=START + STEP * np.arange(2), nodes=NETWORK.nodes)
    network = {
        "nodes": {node: {"group": group} for node, group in zip(NETWORK.nodes, NETWORK.group_names, strict=True)},
        "links": [{"between": [link.src, link.dst], "metric": link.metric} for link in NETWORK.links[::2]],
    }

    def run(command, use="auto"):
        (tmp_path / "c.yaml").write_text(json.dumps({"interval": STEP, "network": network, "estimator": {"use": use}}))
        return CliRunner().invoke(main, [*command.split(), "-c", "c.yaml"])

    return run


def first_figure(output, label):
    (line,) = [line for line in output.splitlines() if line.strip().startswith(f"{label} ")]
    return float(line.strip().removeprefix(label).split()[0])


def test_a_trained_model_estimates_from_the_lr_matrix(tmsrd, tmp_path):
    trained = tmsrd("train series.npz -o m.safetensors --steps 60", use="edtmsr")
    assert first_figure(trained.output, "edtmsr") < first_figure(trained.output, "gravity")
    rows = [f"{START + 200 * STEP},{a},{b},4e9" for a in NETWORK.groups for b in NETWORK.groups]
    (tmp_path / "lr.csv").write_text("\n".join(["time,src,dst,bps", *rows]))
    assert tmsrd("estimate lr.csv --model m.safetensors -o e.npz", use="edtmsr").exit_code == 0
    assert np.load("e.npz")["tm"].sum() == pytest.approx(4e9 * len(rows), rel=1e-4)


def test_evaluate_ranks_the_estimators_and_says_what_more_measuring_gains(tmsrd):
    result = tmsrd("evaluate series.npz --sample-every 4h")
    assert "Given the LR matrix, node totals, and a fine sample every 4:00:00" in result.output
    errors = {name: first_figure(result.output, name) for name in ("auto", "edtmsr-plus", "shares", "gravity")}
    assert 0 < errors["edtmsr-plus"] < errors["shares"] < errors["gravity"]
    assert first_figure(result.output, "add link loads") < errors["auto"]
    assert first_figure(result.output, "sample twice as often") < first_figure(result.output, "sample half as often")


def test_evaluate_adds_no_sums_that_partial_samples_cannot_give(tmsrd, tmp_path):
    rows = [f"{START + t * STEP},{node},*,{TM[t, i].sum()}" for t in range(20) for i, node in enumerate(NETWORK.nodes)]
    rows += [
        f"{START + t * STEP},n1,{node},{TM[t, 0, i]}" for t in range(0, 20, 2) for i, node in enumerate(NETWORK.nodes)
    ]
    (tmp_path / "one-row.csv").write_text("\n".join(["time,src,dst,bps", *rows]))
    output = tmsrd("evaluate one-row.csv").output
    assert first_figure(output, "shares") < first_figure(output, "gravity")
    assert "The samples lack some pairs" in output
    assert "add link loads" not in output


REFUSALS = {
    "train on too little": ("train short.npz -o m", "auto", 1, "at least 12 fine samples"),
    "train what has no weights": ("train series.npz -o m", "shares", 1, "shares has no weights"),
    "train over the input": ("train series.npz -o series.npz", "auto", 1, "also an input"),
    "evaluate too little": ("evaluate short.npz", "auto", 1, "at least 3 fine samples"),
    "evaluate unknown sums": ("evaluate series.npz --inputs link", "auto", 2, "Did you mean 'links'"),
    "evaluate a bad duration": ("evaluate series.npz --sample-every often", "auto", 2, "not a duration"),
}


@pytest.mark.parametrize(("command", "use", "code", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(tmsrd, tmp_path, command, use, code, message):
    result = tmsrd(command, use)
    assert (result.exit_code, message in result.output) == (code, True), result.output
    assert not (tmp_path / "m").exists()
