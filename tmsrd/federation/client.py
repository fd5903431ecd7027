"""A peer's Flower ClientApp, and what its messages hold."""

import logging
from collections.abc import Callable
from typing import Any

from tmsrd.errors import TmsrdError
from tmsrd.federation.flower import (
    RUN_ID,
    ArrayRecord,
    ClientApp,
    ConfigRecord,
    Context,
    Error,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from tmsrd.federation.update import Tensors, Update

log = logging.getLogger(__name__)

SAMPLES = "num-examples"  # this and the other keys are those of Flower's strategies
ROUND = "server-round"


def client_app(fit: Callable[[Tensors, int], Update]) -> ClientApp:
    """Answers a round's global tensors with `fit(tensors, round)`."""
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        try:
            return reply(fit(tensors_of(message), round_of(message)), to=message)
        except TmsrdError as error:
            log.info("No update for round %d: %s", round_of(message), error)
            return Message(Error(0, "no update"), reply_to=message)  # the cause may name nodes, so it stays here

    return app


def answer(app: ClientApp, message: Message) -> Message:
    return app(message, Context(RUN_ID, message.metadata.dst_node_id, {}, RecordDict(), {}))


def request(tensors: Tensors, round: int, node_id: int) -> Message:
    content = RecordDict({"arrays": arrays_of(tensors), "config": ConfigRecord({ROUND: round})})
    return Message(content, node_id, MessageType.TRAIN)


def reply(update: Update, to: Message) -> Message:
    metrics = MetricRecord({**update.scores, SAMPLES: update.samples})
    return Message(RecordDict({"arrays": arrays_of(update.tensors), "metrics": metrics}), reply_to=to)


def arrays_of(tensors: Tensors) -> ArrayRecord:
    """Sorted, since Flower's server rate and clipping pair arrays by position."""
    return ArrayRecord(torch_state_dict=dict(sorted(tensors.items())))


def tensors_of(message: Message) -> Tensors:
    return dict(message.content.array_records["arrays"].to_torch_state_dict())


def round_of(message: Message) -> int:
    config: Any = message.content["config"]
    return int(config[ROUND])


def update_of(message: Message) -> Update:
    scores: dict[str, Any] = dict(message.content.metric_records["metrics"])
    return Update(tensors_of(message), scores.pop(SAMPLES), scores)
