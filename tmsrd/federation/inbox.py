"""Turns packets from the broker into whole letters that are from a listed peer, fresh, and seen for the first time."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tmsrd.config.federation import FederationSection
from tmsrd.federation.disk import flagging_failure
from tmsrd.federation.keys import public_key
from tmsrd.federation.letters import MAX_HEAD_BYTES, Head, Packet, Terms, unseal
from tmsrd.federation.refusals import RefusedError
from tmsrd.files.output import replacing

log = logging.getLogger(__name__)

CLOCKS_APART_S = 300
SLACK_BYTES = 65_536  # that weights may take beyond this peer's own
MARKS = TypeAdapter(dict[str, tuple[int, int]])


def terms_of(config: FederationSection) -> Terms:
    scale = config.scale if config.estimator == "edtmsr" else 0
    return Terms(estimator=config.estimator, scale=scale, every=round(config.every))


@dataclass
class _Draft:
    head: Head
    weights: bytearray = field(default_factory=bytearray)


class Inbox:
    """A packet must be later than the last on its topic by the sender's own clock, so no two clocks need agree closely.

    Those marks are kept in `marks_path`. Should that be lost, the date still refuses all but the last minutes' packets.
    """

    def __init__(self, config: FederationSection, model_bytes: int, marks_path: Path) -> None:
        self._keys = {peer: public_key(word) for peer, word in config.peers.items()}
        self._terms, self._max_bytes, self._marks_path = terms_of(config), model_bytes + SLACK_BYTES, marks_path
        self._drafts: dict[str, _Draft] = {}  # by topic, since MQTT keeps order only within one
        self._marks: dict[str, tuple[int, int]] = {}
        try:
            self._marks = MARKS.validate_json(marks_path.read_bytes())
        except FileNotFoundError:
            pass
        except ValidationError:
            log.warning("%s is damaged, and is begun anew.", marks_path)

    def take(self, sender: str, topic: str, payload: bytes) -> tuple[Head, bytes] | None:
        """The letter and its weights, once its last packet has come. Raises RefusedError."""
        if sender not in self._keys:
            raise RefusedError("unknown_sender")
        if len(payload) > self._max_bytes + MAX_HEAD_BYTES:
            raise RefusedError("oversize")
        packet = unseal(payload, self._keys[sender])
        head = packet.head
        if head.topic != topic or (head.sent_ms, head.offset) <= self._marks.get(topic, (0, 0)):
            raise RefusedError("replay")
        if abs(head.sent_ms / 1000 - time.time()) > CLOCKS_APART_S:
            raise RefusedError("clock")
        self._marks[topic] = head.sent_ms, head.offset
        if head.terms != self._terms:
            raise RefusedError("terms")
        if head.size > self._max_bytes or head.offset + len(packet.piece) > head.size:
            raise RefusedError("oversize")
        if not (draft := self._assemble(topic, packet)):
            return None
        if head.letter.kind != "presence":  # too many to sync to disk, and a replayed one starts no work
            with flagging_failure(self._marks_path), replacing(self._marks_path) as path:
                path.write_bytes(MARKS.dump_json(self._marks))
        return draft.head, bytes(draft.weights)

    def _assemble(self, topic: str, packet: Packet) -> _Draft | None:
        head = packet.head
        draft = self._drafts.pop(topic, None)
        if head.offset == 0:
            draft = _Draft(head)
        if not draft or head != draft.head.model_copy(update={"offset": len(draft.weights)}):
            raise RefusedError("incomplete")
        draft.weights += packet.piece
        if len(draft.weights) == head.size:
            return draft
        self._drafts[topic] = draft
        return None
