"""The paper's baselines (section VI-B). It gives none of their settings, so these are ours."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from sklearn.base import RegressorMixin
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor, nn

from benchmarks.paper.exam import Prior
from benchmarks.paper.runs import CPU, STEPS, course_of
from benchmarks.paper.series import EVERY, Series
from tmsrd.contest import MIN_CONTEST, held_out_of
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import FEATURES
from tmsrd.estimation.edtmsr.training import UNIT
from tmsrd.estimation.query import Query

LATEST = 3000  # intervals that the regressors learn from: traffic drifts, and EDTMSR favours the latest too
PER_PAIR_STRIDE = 4  # SVR and boosting fit a model for each pair, so they get fewer of those
FRACTAL_MAPS, FRACTAL_ROUGHNESS = 5, 0.2


def _grid(series: Series, scale: int) -> Grid:
    network = series.network
    return Grid(
        [network.members(len(network.nodes) + g).tolist() for g in range(len(network.groups))], CPU.device, scale
    )


def _unit(series: Series) -> float:
    learnt = series.tm[: series.split - held_out_of(series.split, MIN_CONTEST)]
    return UNIT * float(np.median(learnt.mean((1, 2))))


def _from_lr(series: Series, scale: int, pairs_of: Callable[[Tensor], Tensor]) -> Prior:
    """`pairs_of` takes LR images and gives [B, P], both in EDTMSR's unit."""
    grid, unit = _grid(series, scale), _unit(series)

    def prior(query: Query, asked: list[int]) -> Tensor:
        low = grid.low_resolution(torch.tensor(series.tm[asked]).flatten(1) / unit)
        return pairs_of(low).float().clamp_min(0)[:, None] * unit / query.seen.level

    return prior


def bicubic(series: Series, scale: int) -> Prior:
    grid = _grid(series, scale)
    pairs = grid.low_resolution(torch.ones(1, len(grid.pixel)))  # in each cell
    enlarge = nn.Upsample(scale_factor=scale, mode="bicubic")
    return _from_lr(series, scale, lambda low: grid.pairs(enlarge(low / pairs)))


def regression(model: RegressorMixin, stride: int, series: Series, scale: int) -> Prior:
    """From the whole LR matrix to every pair, in logs like EDTMSR."""
    fine = torch.tensor(series.tm[: series.split][-LATEST::stride]).flatten(1) / _unit(series)
    model.fit(_grid(series, scale).low_resolution(fine).flatten(1).log1p().numpy(), fine.log1p().numpy())
    return _from_lr(series, scale, lambda low: torch.tensor(model.predict(low.flatten(1).log1p().numpy())).expm1())


class PlainCnn(nn.Sequential):
    """Five convolutions, as in the ImageNet network that the paper adapts: no skips, and no normalisation."""

    def __init__(self, scale: int) -> None:
        widths = (1, FEATURES, FEATURES, FEATURES)
        layers = [layer for width in widths for layer in (nn.Conv2d(width, FEATURES, 3, padding=1), nn.ReLU())]
        super().__init__(*layers, nn.Conv2d(FEATURES, scale**2, 3, padding=1), nn.PixelShuffle(scale))
        self.scale = scale


def cnn(series: Series, scale: int) -> Prior:
    torch.manual_seed(0)
    course, grid = course_of(series, PlainCnn(scale)), _grid(series, scale)
    course.train(STEPS)
    return _from_lr(series, scale, lambda low: grid.pairs(course.network(low.log1p())).expm1())


def fractal(series: Series, scale: int) -> Prior:
    """Built from the paper's one-sentence description, and not from its authors' code.

    Between each pair's fine samples, later ones included, it takes the geometric mean of a fractal interpolation
    and a cubic spline.
    """
    knots = np.pad(series.tm[::EVERY].reshape(-1, series.tm[0].size), ((0, FRACTAL_MAPS), (0, 0)), "edge").astype(float)
    spline = CubicSpline(EVERY * np.arange(len(knots)), knots)

    def at(index: int) -> NDArray[np.float64]:
        window, offset = divmod(index, FRACTAL_MAPS * EVERY)
        rough = fractal_interpolation(knots[window * FRACTAL_MAPS :][: FRACTAL_MAPS + 1], offset)
        return np.sqrt(rough.clip(0) * spline(index).clip(0))

    return lambda query, asked: torch.tensor(np.stack([at(i) for i in asked])).float()[:, None] / query.seen.level


def fractal_interpolation(knots: NDArray[np.float64], offset: int) -> NDArray[np.float64]:
    """Barnsley's self-affine function: each segment is a line plus a shrunken copy of the whole, less its chord."""
    segment, within = divmod(offset, EVERY)
    if not within:
        return knots[segment]
    along = within / EVERY
    line, chord = (start + along * (end - start) for start, end in (knots[segment : segment + 2], knots[[0, -1]]))
    return line + FRACTAL_ROUGHNESS * (fractal_interpolation(knots, within * FRACTAL_MAPS) - chord)


def _regressor(make: Callable[[], RegressorMixin], stride: int = 1) -> Callable[[Series, int], Prior]:
    return lambda series, scale: regression(make(), stride, series, scale)


def _boosting() -> RegressorMixin:
    trees = GradientBoostingRegressor(n_estimators=25, learning_rate=0.2, max_features="sqrt", random_state=0)
    return MultiOutputRegressor(trees)


FROM_LR = {
    "Bicubic": bicubic,
    "Decision tree": _regressor(lambda: DecisionTreeRegressor(min_samples_leaf=20, random_state=0)),
    "Random forest": _regressor(
        lambda: RandomForestRegressor(30, min_samples_leaf=5, max_features="sqrt", random_state=0)
    ),
    "SVR": _regressor(lambda: make_pipeline(StandardScaler(), MultiOutputRegressor(SVR())), PER_PAIR_STRIDE),
    "Gradient boosting": _regressor(_boosting, PER_PAIR_STRIDE),
    "Plain CNN": cnn,
}
