"""The tuned path on each kind of device: precision, memory layout and CUDA graphs."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from tmsrd.errors import TmsrdError

Module = TypeVar("Module", bound=nn.Module)
Result = TypeVar("Result")
CPU = torch.device("cpu")
WARM_UP_CALLS = 2  # before capture: libraries pick their kernels, and Adam allocates its state
MAX_GRAPHS = 16  # the oldest gives way: shapes change while the samples first pile up


@dataclass(frozen=True)
class Runtime:
    """Where and how networks run. The default is plain eager fp32 on the CPU, the reference for the other paths."""

    device: torch.device = CPU
    tuned: bool = False
    bf16: bool = False

    @property
    def graphs(self) -> bool:
        return self.tuned and self.device.type == "cuda"

    def place(self, module: Module) -> Module:
        layout = torch.channels_last if self.tuned else torch.contiguous_format
        return module.to(device=self.device, memory_format=layout)  # type: ignore[call-overload,no-any-return]

    def autocast(self) -> AbstractContextManager[Any]:
        # Cached casts would go stale inside a captured graph.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def graphed(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """`function`, replayed from a graph on CUDA. A result is then valid only until the next call."""
        return _Graphed(function) if self.graphs else function


def choose_runtime(device: str) -> Runtime:
    """The tuned path for `auto`, `cpu` or `cuda`."""
    if device != "cpu" and torch.cuda.is_available():
        return Runtime(torch.device("cuda"), True, torch.cuda.is_bf16_supported(including_emulation=False))
    if device == "cuda":
        raise TmsrdError("estimator.device is cuda, but PyTorch finds no CUDA device. Set it to auto or cpu.")
    # oneDNN also offers bf16 on processors that only emulate it, and is then slower than fp32.
    return Runtime(CPU, True, torch.cpu._is_avx512_bf16_supported())


def is_device_fault(error: BaseException) -> bool:
    """Whether the GPU failed or ran out of memory. Before 2.8, torch gives most such errors no class of their own."""
    named = re.search("CUDA|CUBLAS|CUDNN|CUSOLVER", str(error), re.IGNORECASE)
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and bool(named))


def map_tensors(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to the matching tensors of nested tuples, named or not."""
    first = trees[0]
    if isinstance(first, Tensor):
        return function(*trees)
    if not isinstance(first, tuple):
        return first
    parts = [map_tensors(function, *branches) for branches in zip(*trees, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


class _Graphed(Generic[Result]):
    """One CUDA graph for each shape of the arguments: tensors and hashable constants, in nested tuples."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Result]] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, *arguments: Any) -> Result:
        flat = list(leaves(arguments))
        tensors = [leaf for leaf in flat if isinstance(leaf, Tensor)]
        key = tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in flat)
        if key not in self._graphs:
            # A sparse operator is solved iteratively, with a stopping test that a graph cannot hold.
            if any(tensor.is_sparse_csr for tensor in tensors):
                return self._function(*arguments)
            self._calls[key] += 1
            if self._calls[key] <= WARM_UP_CALLS:
                return self._warm_up(arguments)
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            del self._calls[key]
            self._graphs[key] = self._capture(arguments)
        graph, inputs, result = self._graphs[key]
        for slot, tensor in zip(inputs, tensors, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return result

    def _warm_up(self, arguments: tuple[Any, ...]) -> Result:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        torch.cuda.synchronize()
        return result

    def _capture(self, arguments: tuple[Any, ...]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        graph, fixed = torch.cuda.CUDAGraph(), map_tensors(torch.clone, arguments)
        with torch.cuda.graph(graph, stream=self._stream):
            result = self._function(*fixed)
        return graph, [leaf for leaf in leaves(fixed) if isinstance(leaf, Tensor)], result
