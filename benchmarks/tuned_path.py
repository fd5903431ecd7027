"""The tuned path beside plain eager fp32 PyTorch, on the same EDTMSR network: `python benchmarks/tuned_path.py`."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from tmsrd.estimation.device import Runtime, choose_runtime
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.edtmsr.training import BATCH, Images
from tmsrd.estimation.loop import Stepper

SCALE = 4
ROUNDS = 7


def workloads(nodes: int, runtime: Runtime) -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    grid = Grid(torch.arange(nodes).view(-1, SCALE).tolist(), runtime.device)
    samples = torch.randn(256, nodes**2, device=runtime.device).exp()
    images = Images(grid, samples, samples > 0)
    learner = runtime.place(Edtmsr(SCALE))
    stepper = Stepper(learner, partial(images.loss, learner, runtime), runtime, clip=None)
    index = torch.randint(len(samples), (BATCH,), device=runtime.device)
    forward = torch.no_grad()(runtime.graphed(runtime.place(Edtmsr(SCALE)).eval()))

    def step() -> object:
        stepper.set_rate(1e-3)
        return stepper.step(index)

    return {"training step": step, "inference": partial(forward, images.low[:1])}


def seconds_per_call(work: Callable[[], object], calls: int, device: torch.device) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--nodes", type=int, nargs="+", default=[24, 128])
    options = parser.parse_args()
    tuned = choose_runtime(options.device)
    device = tuned.device
    hardware = torch.cuda.get_device_name() if tuned.graphs else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, bf16 {'on' if tuned.bf16 else 'off'}, torch {torch.__version__}")
    print(f"{'':28}{'plain ms':>10}{'tuned ms':>10}{'ratio':>8}")
    for nodes in options.nodes:
        sides = [workloads(nodes, runtime) for runtime in (Runtime(device), tuned)]
        for name in sides[0]:
            for side in sides:
                seconds_per_call(side[name], 5, device)
            calls = max(2, round(0.2 / seconds_per_call(sides[0][name], 3, device)))
            rounds = [[seconds_per_call(side[name], calls, device) for side in sides] for _ in range(ROUNDS)]
            plain, fast = (statistics.median(times) for times in zip(*rounds, strict=True))
            print(f"{f'{name}, {nodes} nodes':28}{plain * 1e3:10.3f}{fast * 1e3:10.3f}{plain / fast:7.1f}x")


if __name__ == "__main__":
    main()
