"""What peers send each other, and its form on the wire.

A letter travels as one or more packets. Each is a signature, a line of JSON, and a piece of a safetensors file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tmsrd.federation.refusals import RefusedError

ROOT = "tmsrd-federation"
EVERYONE = "_all"  # no peer's name starts like this
PURPOSE = b"tmsrd federation 1\n"  # signed but not sent, so that a signature made for anything else is worthless here
SIGNATURE_BYTES = 64
MAX_HEAD_BYTES = 1500

Count = Annotated[int, Field(ge=0, lt=2**53)]
ModelId = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Terms(Strict):
    """The settings on which all peers must agree."""

    estimator: Literal["edtmsr-plus", "edtmsr"]
    scale: Count
    every: Count


class Scores(Strict):
    loss_before: float
    loss_after: float


class Letter(Strict):
    """All that a peer can say beside weights. No field takes free text.

    presence: the sender is online, and holds the model `base`, which `round` made.
    call: the coordinator opens `round`, with the weights of `base`.
    update: a peer's weights after training on `base`, or none if it has too few samples.
    model: the weights that `round` made. They are the next `base`.
    """

    kind: Literal["presence", "call", "update", "model"]
    round: Count  # the Unix second at which its period starts
    base: ModelId
    wants: ModelId | None = None  # a newer model that the sender lacks
    owes: Count | None = None  # the round that it has yet to answer
    samples: Count | None = None
    scores: Scores | None = None


class Head(Strict):
    federation: str
    sender: str
    to: str
    terms: Terms
    sent_ms: Count  # by the sender's clock, and never the same for two letters
    letter: Letter
    size: Count = 0  # of the weights
    offset: Count = 0  # of this packet's piece of them

    @property
    def topic(self) -> str:
        return topic(self.federation, self.sender, self.to)


@dataclass(frozen=True, eq=False)
class Packet:
    head: Head
    piece: bytes


def topic(federation: str, sender: str, to: str) -> str:
    return f"{ROOT}/{federation}/{sender}/{to}"


def subscriptions(federation: str, me: str) -> list[str]:
    return [topic(federation, "+", to) for to in (EVERYONE, me)]


def seal(head: Head, weights: bytes, key: Ed25519PrivateKey, max_bytes: int) -> Iterator[bytes]:
    """Each packet has its own signature, so a receiver holds nothing that it has not verified."""
    room = max_bytes - MAX_HEAD_BYTES
    for offset in range(0, len(weights) or 1, room):
        line = head.model_copy(update={"size": len(weights), "offset": offset}).model_dump_json(exclude_none=True)
        signed = line.encode() + b"\n" + weights[offset : offset + room]
        yield key.sign(PURPOSE + signed) + signed


def unseal(payload: bytes, key: Ed25519PublicKey) -> Packet:
    signature, signed = payload[:SIGNATURE_BYTES], payload[SIGNATURE_BYTES:]
    try:
        key.verify(signature, PURPOSE + signed)
    except InvalidSignature:
        raise RefusedError("signature") from None
    line, _, piece = signed.partition(b"\n")
    try:
        return Packet(Head.model_validate_json(line[:MAX_HEAD_BYTES]), piece)
    except ValidationError:
        raise RefusedError("malformed") from None
