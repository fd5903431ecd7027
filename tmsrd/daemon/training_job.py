"""What the training process is given, and what it says back."""

import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from prometheus_client import Metric

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.config.federation import FederationSection
from tmsrd.daemon.model_files import TunedModel
from tmsrd.readings import Readings
from tmsrd.store import Store

MAX_READINGS = 2**26  # held at once, about 1.2 GB


@dataclass(frozen=True)
class Job:
    site: Site
    settings: EstimatorSection
    federation: FederationSection | None
    state_dir: Path
    model: TunedModel

    def intervals(self, until: float | None = None) -> list[Readings]:
        """The latest of the stored history."""
        kept: deque[Readings] = deque()
        count = 0
        with Store(self.state_dir, self.site, read_only=True) as store:
            for readings in store.history(int(time.time() if until is None else until)):
                kept.append(readings)
                count += len(readings)
                while count > MAX_READINGS:
                    count -= len(kept.popleft())
        return list(kept)


@dataclass(frozen=True)
class Tick:
    """From the daemon's scheduler."""

    tune_until: float | None  # set when tuning is due


@dataclass(frozen=True)
class Pulse:
    metrics: list[Metric]
    busy_s: float  # with the work in hand


@dataclass(frozen=True)
class Tuned:
    outcome: Literal["won", "lost", "skipped", "failed"]
    cause: str = ""
