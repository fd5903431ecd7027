"""The brief training that comes before a replay."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation.model_file import save_model
from tmsrd.readings import Readings
from tmsrd.training import train

MAX_STEPS = 400


def train_briefly(
    site: Site, past: NDArray[np.floating], path: Path, progress: Callable[[str, int, int], None]
) -> None:
    samples = (Readings.of_matrix(index * site.interval_s, tm) for index, tm in enumerate(past))
    save_model(train(samples, site, EstimatorSection(use="edtmsr"), MAX_STEPS, progress), path)
