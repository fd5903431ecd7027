"""The daemon's side of tuning and federation. Both run in the training process, which no interval waits for."""

import logging
import os

from tmsrd import health
from tmsrd.config import Config
from tmsrd.config.model_path import model_path
from tmsrd.daemon.model_files import TunedModel
from tmsrd.daemon.training_job import Job
from tmsrd.daemon.training_process import TrainingProcess
from tmsrd.estimation.model_file import Model, load_model
from tmsrd.estimation.panel import available_weights

log = logging.getLogger(__name__)


class Tuner:
    """It starts nothing before the first `tick`."""

    def __init__(self, config: Config) -> None:
        self._tuning, configured = config.estimator.tuning, model_path(config)
        self._enabled = config.estimator.use not in ("shares", "gravity", "none") and bool(
            self._tuning.enabled or config.federation
        )
        self._model = load_model(configured) if configured else None
        # Named after the weights that it descends from, so that a new `estimator.model` or release starts afresh.
        origin = "-".join(weights.id for weights in available_weights(self._model).values())
        self._tuned = TunedModel(config.state_dir / f"tuned-{origin}.safetensors", configured)
        self._job = Job(config.site, config.estimator, config.federation, config.state_dir, self._tuned)
        self._last_try = config.state_dir / "tuned-at"  # its time of modification outlasts restarts
        self._loaded: list[tuple[int, int]] = []
        self.process: TrainingProcess | None = None

    def model(self) -> Model | None:
        """The model to start from."""
        return self.newer() or self._model

    def newer(self) -> Model | None:
        """The model that tuning or federation has found better, once after each change."""
        if not self._enabled or (files := self._tuned.fingerprint()) == self._loaded:
            return None
        self._loaded = files
        model = self._tuned.load() or Model({})
        if _ids(model) == _ids(self._model):
            return None
        self._model = model
        if self._tuned.path.exists():
            health.unflag("train", self._tuned.path.name)
        log.info("Using the model %s.", ", ".join(_ids(model)) or "that is bundled")
        return model

    def tick(self, now: float) -> None:
        """Start what is due. It never waits."""
        if self._enabled:
            self.process = self.process or TrainingProcess(self._job)
            self.process.tick(now if not self.process.is_tuning and self._is_tuning_due(now) else None)

    def hasten(self) -> None:
        """Make tuning due at the next tick, as there is new history to learn from."""
        self._note_try(0)

    def stop(self) -> None:
        if self.process:
            self.process.stop()
            self.process = None

    def _is_tuning_due(self, now: float) -> bool:
        """Says so once in each period, and first one period after the daemon's first start."""
        since = now - self._last_try.stat().st_mtime if self._last_try.exists() else None
        if not self._tuning.enabled or (since is not None and 0 <= since < self._tuning.every):
            return False
        return self._note_try(now) and since is not None

    def _note_try(self, at: float) -> bool:
        try:
            self._last_try.touch(0o600)
            os.utime(self._last_try, (at, at))
        except OSError as error:
            health.flag("train", "tuning", f"cannot write {self._last_try}: {error.strerror}. Check the disk.")
            return False
        return True


def _ids(model: Model | None) -> list[str]:
    return [f"{name} {weights.id}" for name, weights in model.weights.items()] if model else []
