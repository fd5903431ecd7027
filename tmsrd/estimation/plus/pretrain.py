"""Makes the bundled weights, from simulated networks alone: `python -m tmsrd.estimation.plus.pretrain`."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tmsrd.estimation.device import Runtime, choose_runtime
from tmsrd.estimation.loop import Batch, Schedule, train
from tmsrd.estimation.model_file import Model, Weights, save_model
from tmsrd.estimation.plus.estimator import PRETRAINED
from tmsrd.estimation.plus.examples import Draw, Mix, Pool
from tmsrd.estimation.plus.network import EdtmsrPlus, loss

PAIRS = 4096
# Nodes, how many networks of that size are simulated, and the share of steps for each mix of readings.
CURRICULUM = (
    (8, 300, {Mix(): 0.12, Mix(links=True): 0.03, Mix(fine=True): 0.02}),
    (12, 250, {Mix(): 0.12, Mix(links=True): 0.10, Mix(links=True, fine=True): 0.03}),
    (18, 120, {Mix(): 0.12, Mix(links=True): 0.09, Mix(fine=True): 0.04}),
    (26, 70, {Mix(): 0.15, Mix(links=True): 0.10}),
    (44, 12, {Mix(): 0.07, Mix(links=True): 0.01}),
)


def pretrain(runtime: Runtime, steps: int, seed: int, scale: float = 1.0, pairs: int = PAIRS) -> EdtmsrPlus:
    """Train on `scale` times the curriculum's networks, with about `pairs` pairs in each batch."""
    torch.manual_seed(seed)
    rng, began = np.random.default_rng(seed), time.monotonic()
    pools = {nodes: Pool(rng, nodes, max(1, round(scale * count)), runtime.device) for nodes, count, _ in CURRICULUM}
    shapes, odds = zip(
        *(((nodes, mix), share) for nodes, _, mixes in CURRICULUM for mix, share in mixes.items()), strict=True
    )
    network = runtime.place(EdtmsrPlus())
    recent = torch.zeros((), device=runtime.device)

    def batches() -> Iterator[Batch]:
        while True:
            yield shapes[rng.choice(len(shapes), p=odds)]

    def batch_loss(nodes: int, mix: Mix) -> Tensor:
        with torch.no_grad():
            inputs, truth = Draw(pools[nodes], min(128, max(2, pairs // nodes**2)), mix).example()
        value = loss(network(inputs, runtime.bf16), truth, inputs.layout.possible)
        recent.lerp_(value.detach().nan_to_num(), 0.005)
        return value

    def report(done: int, total: int) -> None:
        if done % max(1, total // 20) == 0:
            print(
                f"step {done} of {total}: loss {recent.item():.4f} after {time.monotonic() - began:.0f} s", flush=True
            )

    schedule = Schedule(steps, rate=2e-3, warm_up=min(300, steps // 10), clip=1.0)
    train(network, batch_loss, batches(), schedule, runtime, report=report)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=PRETRAINED)
    parser.add_argument("--steps", type=int, default=16000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of networks; 1 takes about 8 GB")
    parser.add_argument("--pairs", type=int, default=PAIRS, help="in each batch")
    options = parser.parse_args()
    network = pretrain(choose_runtime("auto"), options.steps, options.seed, options.scale, options.pairs)
    settings = {"steps": options.steps, "seed": options.seed, "scale": options.scale, "pairs": options.pairs}
    save_model(Model({"edtmsr-plus": Weights.of(network, settings)}), options.output)


if __name__ == "__main__":
    main()
