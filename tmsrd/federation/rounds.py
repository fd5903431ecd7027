"""The two parts in a round: the coordinator's, and that of a peer that it calls."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from prometheus_client import Counter

from tmsrd import health
from tmsrd.federation.client import answer, client_app, request, update_of
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.grid import FIRST_NODE_ID, MqttGrid, joined, layered
from tmsrd.federation.member import Call, Member
from tmsrd.federation.strategy import Rule, run_round
from tmsrd.federation.update import Tensors, Update

log = logging.getLogger(__name__)

ROUNDS = Counter(
    "tmsrd_federation_rounds", "Rounds, by this peer's part in them", ["outcome"], registry=health.REGISTRY
)
for _outcome in "completed", "no_quorum", "answered", "skipped":
    ROUNDS.labels(_outcome)


class Rounds:
    """Both parts raise TmsrdError when the broker fails them."""

    def __init__(self, member: Member, fit: Callable[[Tensors, int], Update]) -> None:
        def fit_joined(tensors: Tensors, round: int) -> Update:
            update = fit(layered(tensors, member.held.tensors), round)
            return replace(update, tensors=joined(update.tensors))

        config, app = member.config, client_app(fit_joined)
        self._member, self._app, self._grid = member, app, MqttGrid(member, app)
        self._rule = Rule(
            aggregate=config.aggregate,
            server_rate=config.server_rate,
            trim=config.trim,
            clip_norm=config.clip_norm,
            noise_multiplier=config.noise_multiplier,
            max_share=config.max_share,
        )
        self._latest = 0  # that this peer has had a part in

    def coordinate(self) -> None:
        """Run this period's round, if it has had none, enough peers are online, and this is the first of them."""
        member, config = self._member, self._member.config
        roster = member.roster()
        if not member.is_settled:
            return
        if len(online := roster.online()) < config.quorum:
            cause = f"{len(online)} peers are online, and a round needs {config.quorum}. Ask the others' operators."
            health.flag("federate", "quorum", cause)
            return
        if roster.coordinator != member.me:
            health.unflag("federate", "quorum")
            return
        member.catch_up()
        number = int(time.time()) // member.period_s * member.period_s
        if number == self._latest or number <= member.held.round:
            return
        self._latest = number
        log.info("Round %d is called, with %s.", number, ", ".join(online))
        base = member.held.tensors
        result = run_round(self._grid, joined(base), number, self._rule, config.quorum, config.deadline)
        if result:
            member.publish(GlobalModel(number, layered(result.tensors, base)))
            health.unflag("federate", "quorum")
        else:
            cause = (
                f"fewer than {config.quorum} peers sent an update. "
                "Check that they have fine samples, and can train within `federation.deadline`."
            )
            log.warning("Round %d gave no model: %s", number, cause)
            health.flag("federate", "quorum", cause)
        ROUNDS.labels("completed" if result else "no_quorum").inc()

    def answer(self, call: Call) -> None:
        self._latest = call.round
        log.info("Round %d is called by %s.", call.round, call.coordinator)
        message = answer(self._app, request(joined(call.base.tensors), call.round, FIRST_NODE_ID))
        update = None if message.has_error() else update_of(message)
        self._member.answer(call, update and replace(update, tensors=layered(update.tensors, call.base.tensors)))
        ROUNDS.labels("answered" if update else "skipped").inc()
