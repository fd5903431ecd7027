"""Flower's Grid, over MQTT."""

import time
from collections.abc import Iterable
from dataclasses import replace

import torch

from tmsrd.federation.client import answer, reply, round_of, tensors_of
from tmsrd.federation.flower import ClientApp, Message, PeerGrid
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.member import Member
from tmsrd.federation.update import Tensors

FIRST_NODE_ID = 2  # 1 is Flower's own


def joined(tensors: Tensors) -> Tensors:
    """All layers as one array. Flower's time goes by the number of arrays, and its rules treat all weights alike."""
    return {"all": torch.cat([tensors[name].flatten() for name in sorted(tensors)])}


def layered(tensors: Tensors, like: Tensors) -> Tensors:
    names = sorted(like)
    pieces = tensors["all"].split([like[name].numel() for name in names])
    return {name: piece.view(like[name].shape).clone() for name, piece in zip(names, pieces, strict=True)}


class MqttGrid(PeerGrid):
    """Each online peer is a node. Flower's messages hold `joined` weights, and travel as letters, which hold less."""

    def __init__(self, member: Member, app: ClientApp) -> None:
        self._member, self._app = member, app
        self._peers = dict(enumerate(member.config.peers, FIRST_NODE_ID))

    def get_node_ids(self) -> list[int]:
        online = self._member.roster().online()
        return [node_id for node_id, peer in self._peers.items() if peer in online]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """A strategy asks all nodes the same, so one call goes to all. This peer trains while the others do."""
        member = self._member
        requests = {self._peers[message.metadata.dst_node_id]: message for message in messages}
        first = next(iter(requests.values()))
        member.call(round_of(first), GlobalModel(member.held.round, layered(tensors_of(first), member.held.tensors)))
        called_at = time.monotonic()
        timeout_s = member.config.deadline if timeout is None else timeout
        replies = [answer(self._app, requests.pop(member.me))] if member.me in requests else []
        needed = member.config.quorum - sum(not own.has_error() for own in replies)
        for peer, update in member.gather(requests.keys(), needed, round_of(first), called_at, timeout_s).items():
            replies.append(reply(replace(update, tensors=joined(update.tensors)), to=requests[peer]))
        return replies
