"""The `federation` section."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tmsrd.broker.config import PublisherSection
from tmsrd.config.estimator import EstimatorSection
from tmsrd.config.fields import KeyFault, Period, Secret, Section
from tmsrd.errors import ConfigError
from tmsrd.federation.keys import public_key, public_word

MAX_PEERS = 100


def _label(name: str) -> str:
    """It becomes a level of a topic, a broker's user name and a folder's name, all unchanged."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError("must be 1 to 64 ASCII letters, digits, `.`, `_` or `-`, and start with a letter or digit.")
    return name


def _public(word: str) -> str:
    public_key(word)
    return word


Label = Annotated[str, AfterValidator(_label)]


class FederationSection(Section):
    name: Label
    key: Secret
    peers: dict[Label, Annotated[str, AfterValidator(_public)]] = Field(min_length=2, max_length=MAX_PEERS)
    broker: PublisherSection
    every: Period = 3600
    deadline: Period = Field(600, le=3600)
    quorum: int = Field(2, ge=2)
    estimator: Literal["edtmsr-plus", "edtmsr"] = "edtmsr-plus"
    scale: int = Field(4, ge=2, le=16)
    steps: int = Field(50, ge=1, le=10_000)
    aggregate: Literal["fedavg", "median", "trimmed-mean"] = "fedavg"
    server_rate: float = Field(1.0, gt=0, le=10)
    trim: float = Field(0.2, ge=0, lt=0.5)
    max_share: float = Field(0.5, gt=0, le=1)
    clip_norm: float | None = Field(None, gt=0)
    noise_multiplier: float = Field(0.0, ge=0)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        owners: dict[bytes, str] = {}
        for peer, word in self.peers.items():
            if (first := owners.setdefault(public_key(word).public_bytes_raw(), peer)) != peer:
                raise KeyFault(f"has the same key as {first}. Each peer runs `tmsrd keygen` itself.", ("peers", peer))
        if self.quorum > len(self.peers):
            raise KeyFault(f"is more than the {len(self.peers)} peers that are listed. Lower it.", ("quorum",))
        if self.noise_multiplier and not self.clip_norm:
            raise KeyFault("needs a `clip_norm` beside it, which the noise is a multiple of.", ("noise_multiplier",))
        for key, aggregate in ("server_rate", "fedavg"), ("trim", "trimmed-mean"):
            if key in self.model_fields_set and self.aggregate != aggregate:
                raise KeyFault(f"has an effect only with `aggregate: {aggregate}`. Set that, or remove this.", (key,))
        return self

    @property
    def me(self) -> str:
        """The peer whose public key belongs to `key`."""
        try:
            word = public_word(self.key.get_secret_value())
        except ValueError as error:
            raise ConfigError(f"{error} Name its file as {{file: PATH}}.", ("key",)) from None
        for peer, listed in self.peers.items():
            if listed == word:
                return peer
        raise ConfigError(f"must list this daemon too, whose public key is {word}.", ("peers",))

    def check(self, estimator: EstimatorSection) -> None:
        """Raises ConfigError if this daemon could not take part."""
        if not find_spec("flwr"):
            raise ConfigError("needs Flower. Install tmsrd with its `federation` extra, or remove this section.")
        me = self.me
        if estimator.use not in ("auto", self.estimator):
            raise ConfigError(
                f"{me} would train {self.estimator}, which `estimator.use: {estimator.use}` never runs. "
                "Set that to auto, or remove this section."
            )

    def notes(self) -> Iterator[str]:
        """For `tmsrd check`."""
        yield f"{self.name}, as {self.me} among {len(self.peers)} peers, through {self.broker.url}"
        yield f"a round of {self.aggregate} on {self.estimator} every {self.every:g} s, with a quorum of {self.quorum}"
        if not self.broker.url.tls:
            yield "without TLS, so anyone on the path can read the weights"
