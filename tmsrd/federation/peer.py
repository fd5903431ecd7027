"""A daemon as a peer: its samples go into the rounds, and the global model comes back if it is the better one here."""

import logging
import time
from collections.abc import Callable, Sequence

from prometheus_client import Counter, Gauge

from tmsrd import health
from tmsrd.config.federation import FederationSection
from tmsrd.contest import sample_starts
from tmsrd.daemon.training_job import Job
from tmsrd.errors import TmsrdError
from tmsrd.federation.attempts import attempt
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.learner import Learner, Task, first_tensors
from tmsrd.federation.member import Member
from tmsrd.federation.rounds import Rounds
from tmsrd.federation.update import Tensors, Update
from tmsrd.training import NotTrainableError

log = logging.getLogger(__name__)

CONTESTS = Counter("tmsrd_federation_contests", "Tests of a global model", ["outcome"], registry=health.REGISTRY)
ERROR = Gauge("tmsrd_federation_error", "NMAE in the last test of a global model", ["model"], registry=health.REGISTRY)
LAST_ROUND = Gauge("tmsrd_federation_last_round_time_seconds", "Of the global model, or 0", registry=health.REGISTRY)
PERIOD = Gauge("tmsrd_federation_round_period_seconds", "The time between rounds", registry=health.REGISTRY)

MIN_STUCK_S = 600


class Peer:
    def __init__(self, config: FederationSection, job: Job, stir: Callable[[], None]) -> None:
        self._job, self._task = job, Task(config.estimator, config.scale, config.steps)
        folder = job.state_dir / "federation" / config.name
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._tally = folder / "attempts"
        self._member = Member(config, first_tensors(self._task), folder, stir)
        LAST_ROUND.set_function(lambda: self._member.held.round)
        PERIOD.set(self._member.period_s)
        self._rounds = Rounds(self._member, self._fit)
        self._learner: Learner | None = None
        self._samples: Sequence[int] = ()
        self._judged_round, self._judged_at = 0, float("-inf")

    def close(self) -> None:
        self._member.close()

    def work(self, ticked: bool) -> None:
        """Do what is due. Only the scheduler's tick starts a round."""
        self._member.heart.keep_beating(max(2 * self._member.config.deadline, MIN_STUCK_S))
        held = self._member.held
        # A coordinator that could have any number of models judged would find one that wins by luck.
        if held.round > self._judged_round and time.monotonic() - self._judged_at > self._member.period_s / 2:
            self._judged_round, self._judged_at = held.round, time.monotonic()
            self._judge(held)
        try:
            if call := self._member.waiting_call():
                self._rounds.answer(call)
            elif ticked:
                self._rounds.coordinate()
        except TmsrdError as error:
            log.warning("This round is given up: %s", error)

    def _judge(self, held: GlobalModel) -> None:
        try:
            with attempt(self._tally):
                learner = self._current_learner()
                winner = learner.contest(held.tensors, self._job.model.load())
            if winner:
                self._job.model.save(winner)
        except TmsrdError as error:
            CONTESTS.labels("untested").inc()
            log.log(_level(error), "The global model %s is not used: %s", held.label, error)
            return
        CONTESTS.labels("won" if winner else "lost").inc()
        local, shared = learner.errors or (float("nan"), float("nan"))
        ERROR.labels("local").set(local)
        ERROR.labels("global").set(shared)
        message = "The global model %s has an NMAE of %.4f on unseen samples, against %.4f. %s"
        log.info(message, held.label, shared, local, "It is used from now on." if winner else "That is no clear win.")

    def _fit(self, tensors: Tensors, round: int) -> Update:
        with attempt(self._tally):
            return self._current_learner().fit(tensors, round)

    def _current_learner(self) -> Learner:
        """Preparing one takes seconds, so it serves until the samples change."""
        intervals, site = self._job.intervals(), self._job.site
        samples = sample_starts(intervals, site)
        if not self._learner or samples != self._samples:
            self._learner = None
            try:
                self._learner = Learner(intervals, site, self._job.settings, self._task)
            except TmsrdError as error:
                health.flag("federate", "training", str(error))
                raise
            self._samples = samples
        return self._learner


def _level(error: TmsrdError) -> int:
    return logging.INFO if isinstance(error, NotTrainableError) else logging.WARNING
