"""Flower's Grid, over MQTT."""

import time
from collections.abc import Iterable

from tmsrd.federation.client import answer, reply, round_of, tensors_of
from tmsrd.federation.flower import ClientApp, Message, PeerGrid
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.member import Member

FIRST_NODE_ID = 2  # 1 is Flower's own


class MqttGrid(PeerGrid):
    """Each online peer is a node. Messages don't travel as Flower made them, but as letters, which hold less."""

    def __init__(self, member: Member, app: ClientApp) -> None:
        self._member, self._app = member, app
        self._peers = dict(enumerate(member.config.peers, FIRST_NODE_ID))

    def get_node_ids(self) -> list[int]:
        online = self._member.roster().online()
        return [node_id for node_id, peer in self._peers.items() if peer in online]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """A strategy asks all nodes the same, so one call goes to all. This peer trains while the others do."""
        member, deadline = self._member, time.monotonic() + (float("inf") if timeout is None else timeout)
        requests = {self._peers[message.metadata.dst_node_id]: message for message in messages}
        first = next(iter(requests.values()))
        member.call(round_of(first), GlobalModel(member.held.round, tensors_of(first)))
        replies = [answer(self._app, requests.pop(member.me))] if member.me in requests else []
        updates = member.gather(requests, deadline)
        return replies + [reply(update, to=requests[peer]) for peer, update in updates.items() if update]
