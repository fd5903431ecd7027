"""Solves the fit's normal equations, (A diag(v) A' + diag(d)) z = r, differentiably."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tmsrd.estimation.sums import Matrix

# Readings are redundant (rows and columns have one total), so the system needs this share of its diagonal added.
DAMPING = 1e-4
MAX_ITERATIONS = 40
TOLERANCE = 1e-2  # each step of the fit corrects the last one's leftover, so no solve need be exact
Solver = Callable[[Tensor], Tensor]


def normal_solver(matrix: Matrix, v: Tensor, d: Tensor, present: Tensor) -> Solver:
    """A function from r to z, both [B, K, M]. z is zero for the readings that are not `present`."""
    fixed_v, fixed_d = v.detach(), d.detach()
    load = matrix.add(fixed_v)
    usable = present & (load > 1e-12)  # no pair of the others can move
    scale = torch.where(usable, (load + fixed_d).clamp_min(1e-12).rsqrt(), 0)  # gives a diagonal of about one
    diagonal = torch.where(usable, fixed_d * scale.square() + DAMPING, 1)

    if matrix.transposed is None:
        gram = matrix.gram(fixed_v).mul_(scale.unsqueeze(-1)).mul_(scale.unsqueeze(-2))
        gram.diagonal(dim1=-2, dim2=-1).add_(diagonal)
        lower = torch.linalg.cholesky_ex(gram).L

        def scaled(r: Tensor) -> Tensor:
            half = torch.linalg.solve_triangular(lower, r.unsqueeze(-1), upper=False)
            return torch.linalg.solve_triangular(lower.mT, half, upper=True).squeeze(-1)  # type: ignore[no-any-return]
    else:

        def scaled(r: Tensor) -> Tensor:
            return _conjugate_residual(
                lambda z: scale * matrix.add(fixed_v * matrix.spread(scale * z)) + diagonal * z, r
            )

    def solve(r: Tensor) -> Tensor:
        z = scale * scaled(scale * r.detach())
        if not (r.requires_grad or v.requires_grad):
            return z
        # Implicit differentiation: z moves by the solution for whatever the equation's two sides move apart.
        gap = r - matrix.add(v * matrix.spread(z)) - (d + DAMPING * matrix.add(v)) * z
        return _Implicit.apply(gap, z, lambda grad: scale * scaled(scale * grad))  # type: ignore[no-any-return,no-untyped-call]

    return solve


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gap: Tensor, z: Tensor, solve: Solver) -> Tensor:
        ctx.solve = solve
        return z.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return ctx.solve(grads[0]), None, None


def _conjugate_residual(apply: Solver, r: Tensor) -> Tensor:
    """Unlike conjugate gradients, this lowers the residual at every step, even where readings contradict each other."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(-1, keepdim=True)

    z, direction, goal = torch.zeros_like(r), r, TOLERANCE**2 * dot(r, r) + 1e-12
    moved = apply(r)
    energy = dot(r, moved)
    for _ in range(MAX_ITERATIONS):
        active = dot(r, r) > goal
        if not active.any():
            break
        step = active * energy / dot(moved, moved).clamp_min(1e-30)
        z, r = z + step * direction, r - step * moved
        applied = apply(r)
        before, energy = energy, dot(r, applied)
        turn = active * energy / before.clamp_min(1e-30)
        direction, moved = r + turn * direction, applied + turn * moved
    return z
