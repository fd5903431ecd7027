"""Tunes the model on the stored samples, in a process of its own that no interval waits for."""

import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread

import torch

from tmsrd.cli.logs import set_up_logging
from tmsrd.components import Site
from tmsrd.config import Config
from tmsrd.config.estimator import EstimatorSection
from tmsrd.config.model_path import model_path
from tmsrd.errors import TmsrdError
from tmsrd.estimation.model_file import Model, load_model, save_model
from tmsrd.estimation.panel import available_weights
from tmsrd.files.output import replacing
from tmsrd.readings import Readings
from tmsrd.store import Store
from tmsrd.training import NotTrainableError, improve

log = logging.getLogger(__name__)

MAX_READINGS = 2**26  # held at once, about 1.2 GB


class Tuner:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._process: BaseProcess | None = None
        self._enabled = config.estimator.tuning.enabled and config.estimator.use not in ("shares", "gravity")
        self._in_use = model_path(config)
        self._model = load_model(self._in_use) if self._in_use else None
        # Named after the weights that it descends from, so that a new `estimator.model` or release starts afresh.
        origin = "-".join(weights.id for weights in available_weights(self._model).values())
        self._tuned = config.state_dir / f"tuned-{origin}.safetensors"
        self._last_try = config.state_dir / "tuned-at"  # its time of modification outlasts restarts
        self._tuned_at_ns: int | None = None

    def model(self) -> Model | None:
        """The model to start from."""
        return self.newer() or self._model

    def newer(self) -> Model | None:
        """The tuned model, once after each change."""
        if not self._enabled or not self._tuned.exists() or self._tuned.stat().st_mtime_ns == self._tuned_at_ns:
            return None
        self._tuned_at_ns = self._tuned.stat().st_mtime_ns
        try:
            self._model, self._in_use = load_model(self._tuned), self._tuned
        except TmsrdError as error:
            log.error("The tuned model is left out until tuning replaces it: %s", error)
            return None
        log.info("Using the tuned model %s.", self._tuned)
        return self._model

    def tick(self, now: float) -> None:
        """Start a round of tuning if one is due."""
        if not self._enabled or (self._process and self._process.is_alive()):
            return
        if self._process and self._process.exitcode:
            log.error("Tuning ended with status %d. The model stays as it is.", self._process.exitcode)
        self._process, config = None, self._config
        since = now - self._last_try.stat().st_mtime if self._last_try.exists() else None
        if since is not None and 0 <= since < config.estimator.tuning.every:
            return
        self._last_try.touch(0o600)
        os.utime(self._last_try, (now, now))
        if since is not None:
            job = (config.site, config.estimator, config.state_dir, self._in_use, self._tuned, int(now))
            debug = log.isEnabledFor(logging.DEBUG)
            self._process = multiprocessing.get_context("spawn").Process(target=_child, args=(debug, *job), daemon=True)
            self._process.start()
            os.setpriority(os.PRIO_PROCESS, self._process.pid or 0, 19)  # from here, so that its imports yield too

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _child(
    debug: bool, site: Site, settings: EstimatorSection, state_dir: Path, current: Path | None, output: Path, until: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    set_up_logging(debug=debug)
    Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))
    try:
        with Store(state_dir, site, read_only=True) as store:
            intervals = _latest(store.history(until))
        if model := improve(intervals, site, settings, load_model(current) if current else None):
            with replacing(output) as draft:
                draft.chmod(0o600)
                save_model(model, draft)
    except NotTrainableError as error:
        log.info("No tuning this time: %s", error)
    except TmsrdError as error:
        log.error("Tuning failed: %s", error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(1)


def _latest(intervals: Iterable[Readings]) -> list[Readings]:
    kept: deque[Readings] = deque()
    count = 0
    for readings in intervals:
        kept.append(readings)
        count += len(readings)
        while count > MAX_READINGS:
            count -= len(kept.popleft())
    return list(kept)
