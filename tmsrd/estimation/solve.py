"""Solves the fit's normal equations, (A diag(v) A' + diag(d)) z = r, differentiably."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tmsrd.estimation.operators import Dense, Operator

# Readings are redundant (rows and columns have one total), so the system needs this share of its diagonal added.
DAMPING = 1e-4
IMMOVABLE = 1e18  # a variance that takes a reading out of the system
TOLERANCE = 1e-2  # each step of the fit corrects the last one's leftover, so no solve need be exact
Solver = Callable[[Tensor], Tensor]


def normal_solver(matrix: Operator, v: Tensor, d: Tensor | float, present: Tensor, iterations: int) -> Solver:
    """A function from r to z, both [B, K, M]. z is zero for the readings that are not `present`."""
    fixed_v, fixed_d = v.detach(), d.detach() if isinstance(d, Tensor) else d
    load = matrix.add(fixed_v)
    usable = present & (load > 1e-12)  # no pair of the others can move
    total = load + fixed_d
    added = DAMPING * total + fixed_d
    if isinstance(matrix, Dense):
        plain = _direct(matrix, fixed_v, added, usable)
    else:
        plain = _iterative(matrix, fixed_v, added, torch.where(usable, total.clamp_min(1e-12).rsqrt(), 0), iterations)

    def solve(r: Tensor) -> Tensor:
        if not (r.requires_grad or v.requires_grad):
            return plain(r)
        z = plain(r.detach())
        # Implicit differentiation: z moves by the solution for whatever the equation's two sides move apart.
        gap = r - matrix.add(v * matrix.spread(z)) - (d + DAMPING * matrix.add(v)) * z
        return _Implicit.apply(gap, z, plain)  # type: ignore[no-any-return,no-untyped-call]

    return solve


def _direct(matrix: Dense, v: Tensor, added: Tensor, usable: Tensor) -> Solver:
    gram = matrix.gram(v)
    gram.diagonal(dim1=-2, dim2=-1).add_(torch.where(usable, added, IMMOVABLE))
    lower = torch.linalg.cholesky_ex(gram).L

    def solve(r: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(lower, r.unsqueeze(-1), upper=False)
        return torch.linalg.solve_triangular(lower.mT, half, upper=True).squeeze(-1) * usable  # type: ignore[no-any-return]

    return solve


def _iterative(matrix: Operator, v: Tensor, added: Tensor, scale: Tensor, iterations: int) -> Solver:
    """`scale` gives the system a diagonal of about one."""
    diagonal = added * scale.square()

    def apply(z: Tensor) -> Tensor:
        return matrix.add(matrix.spread(scale * z).mul_(v)).mul_(scale).addcmul_(diagonal, z)

    return lambda r: scale * _conjugate_residual(apply, scale * r, iterations)


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gap: Tensor, z: Tensor, solve: Solver) -> Tensor:
        ctx.solve = solve
        return z.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return ctx.solve(grads[0]), None, None


def _conjugate_residual(apply: Solver, r: Tensor, iterations: int) -> Tensor:
    """Unlike conjugate gradients, this lowers the residual at every step, even where readings contradict each other."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(2, keepdim=True)

    z, direction, goal = torch.zeros_like(r), r, TOLERANCE**2 * dot(r, r) + 1e-12
    moved = apply(r)
    energy = dot(r, moved)
    for _ in range(iterations):
        active = dot(r, r) > goal
        if not (r.is_cuda and torch.cuda.is_current_stream_capturing()) and not active.any():  # a graph can't branch
            break
        step = active * energy / dot(moved, moved).clamp_min(1e-30)
        z, r = z.addcmul_(step, direction), r.addcmul(step, moved, value=-1)
        applied = apply(r)
        before, energy = energy, dot(r, applied)
        turn = active * energy / before.clamp_min(1e-30)
        direction, moved = r.addcmul(turn, direction), applied.addcmul_(turn, moved)
    return z
