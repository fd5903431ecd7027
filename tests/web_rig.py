"""The web plugin on a store of its own, as the daemon runs it."""

import json
import socket
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlencode

from tmsrd.plugins.web import WebPlugin
from tmsrd.store import Store


@dataclass(frozen=True)
class Served:
    plugin: WebPlugin
    store: Store
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def request(self, path, method="GET", **headers):
        """The status, the headers and the body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read()
        finally:
            connection.close()

    def api(self, name, **query):
        status, _, body = self.request(f"/api/{name}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)


@contextmanager
def serving(site, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    plugin = WebPlugin(WebPlugin.Config(listen=port), site)
    with Store(folder, site) as store:
        plugin.attach(partial(Store, folder, site, read_only=True))
        plugin.start()
        try:
            yield Served(plugin, store, port)
        finally:
            plugin.stop()
