"""The tuned path beside plain eager fp32 PyTorch, on the same networks, and on the GPU where there is one."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.networks import readings, simulated
from benchmarks.rows import Row
from tmsrd.estimation.device import Runtime, choose_runtime
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.edtmsr.training import BATCH, Images
from tmsrd.estimation.evidence import gather
from tmsrd.estimation.history import History
from tmsrd.estimation.loop import Stepper
from tmsrd.estimation.panel import available_weights
from tmsrd.estimation.plus.estimator import PlusEstimator
from tmsrd.estimation.plus.examples import Draw, Mix, Pool
from tmsrd.estimation.plus.network import EdtmsrPlus, loss

SCALE = 4
ROUNDS = 7
GPU_TARGETS = {
    "edtmsr training step, 24 nodes": 8,
    "edtmsr inference, 24 nodes": 4,
    "edtmsr-plus training step, 24 nodes": 4,
    "edtmsr-plus estimate, 24 nodes": 4,
}
BF16_CPU_TARGETS = {"edtmsr training step, 128 nodes": 2}


def edtmsr(nodes: int, runtime: Runtime) -> dict[str, Callable[[], object]]:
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


def edtmsr_plus(nodes: int, runtime: Runtime) -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    inputs, truth = Draw(Pool(np.random.default_rng(0), nodes, 1, runtime.device), BATCH, Mix()).example()
    learner = runtime.place(EdtmsrPlus())
    stepper = Stepper(learner, lambda: loss(learner(inputs, runtime.bf16), truth, inputs.layout.possible), runtime, 1.0)
    site, tm = simulated(0, nodes, 17)
    history = History(site.network, site.interval_s, runtime.device)
    evidence = [gather(readings(site, t, tm[t], ("groups", "totals"), t < 16), site.network) for t in range(len(tm))]
    list(history.replay(evidence))
    estimator = PlusEstimator(available_weights(None)["edtmsr-plus"], runtime)
    return {"training step": stepper.step, "estimate": partial(estimator, history.query(evidence[-1:]))}


def seconds_per_call(work: Callable[[], object], calls: int, device: torch.device) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def rows() -> Iterator[Row]:
    tuned = choose_runtime("auto")
    device, targets = tuned.device, GPU_TARGETS if tuned.graphs else BF16_CPU_TARGETS if tuned.bf16 else {}
    for network, workloads, nodes in (
        ("edtmsr", edtmsr, 24),
        ("edtmsr", edtmsr, 128),
        ("edtmsr-plus", edtmsr_plus, 24),
    ):
        sides = [workloads(nodes, runtime) for runtime in (Runtime(device), tuned)]
        for work in sides[0]:
            for side in sides:
                seconds_per_call(side[work], 5, device)
            calls = max(2, round(0.2 / seconds_per_call(sides[0][work], 3, device)))
            rounds = [[seconds_per_call(side[work], calls, device) for side in sides] for _ in range(ROUNDS)]
            plain, fast = (statistics.median(times) for times in zip(*rounds, strict=True))
            name = f"{network} {work}, {nodes} nodes"
            yield Row(f"{name}, {device.type}: speed over eager fp32", plain / fast, "x", at_least=targets.get(name))
