"""The one door to Flower: it stops Flower from calling home, and holds the one internal that we rely on."""

import logging
import os
from collections.abc import Iterable
from typing import Any, NoReturn

from tmsrd.errors import TmsrdError

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"  # both are read on import
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

try:
    from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MessageType, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import (
        DifferentialPrivacyServerSideFixedClipping,
        FedAvg,
        FedAvgM,
        FedMedian,
        FedTrimmedAvg,
        Strategy,
    )
    from flwr.supercore.task_identity import TaskIdentity
except ModuleNotFoundError as error:
    raise TmsrdError("federation needs Flower. Install it with: pip install 'tmsrd[federation]'") from error

__all__ = [
    "RUN_ID",
    "ArrayRecord",
    "ClientApp",
    "ConfigRecord",
    "Context",
    "DifferentialPrivacyServerSideFixedClipping",
    "Error",
    "FedAvg",
    "FedAvgM",
    "FedMedian",
    "FedTrimmedAvg",
    "Grid",
    "Message",
    "MessageType",
    "MetricRecord",
    "PeerGrid",
    "RecordDict",
    "Strategy",
]

# Flower's own runtime would set these, and no Message can be made without them.
RUN_ID = TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

_log = logging.getLogger("flwr")
_log.handlers.clear()  # it prints by itself, beside our log
_log.setLevel(logging.WARNING)


class PeerGrid(Grid):
    """A Grid that needs only `get_node_ids` and `send_and_receive`. Flower's strategies call nothing else."""

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Any) -> NoReturn:
        raise NotImplementedError("peers have no SuperLink, and so no run")

    @property
    def run(self) -> NoReturn:
        raise NotImplementedError("peers have no SuperLink, and so no run")

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        raise NotImplementedError("use send_and_receive")

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        raise NotImplementedError("use send_and_receive")
