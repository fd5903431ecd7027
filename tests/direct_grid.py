"""A Grid that calls its peers directly."""

from tmsrd.federation.client import answer, client_app
from tmsrd.federation.flower import PeerGrid


class Calls(PeerGrid):
    def __init__(self, *peers):
        self.peers = peers

    def get_node_ids(self):
        return range(len(self.peers))

    def send_and_receive(self, messages, *, timeout=None):
        return [answer(client_app(self.peers[each.metadata.dst_node_id]), each) for each in messages]
