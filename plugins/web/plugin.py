"""The plugin's section, and its life in the daemon."""

from collections.abc import Callable
from ipaddress import ip_address
from typing import TYPE_CHECKING

from tmsrd.components import Site
from tmsrd.config.address import LOOPBACK, Address, Listen
from tmsrd.config.fields import Section
from tmsrd.estimate import Estimate

if TYPE_CHECKING:
    from aiohttp import web

    from tmsrd.store import Store


class WebPlugin:
    class Config(Section):
        listen: Listen = Address(LOOPBACK, 9878)

    def __init__(self, config: Config, site: Site) -> None:
        self._listen, self._site = config.listen, site

    def notes(self) -> list[str]:
        page = f"the page is at http://{self._listen}/"
        return [page if ip_address(self._listen.host).is_loopback else f"{page}, open to all who can reach it"]

    def attach(self, open_store: Callable[[], "Store"]) -> None:
        self._open_store = open_store

    def start(self) -> None:
        from tmsrd.health.serving import Server  # not above, to keep `tmsrd check` quick

        self._server = Server(self._listen, self._app)
        self._server.start()

    def publish(self, estimate: Estimate) -> None:
        """The page reads the store when it is looked at, so it costs nothing otherwise."""

    def stop(self) -> None:
        self._server.stop()

    def _app(self) -> "web.Application":
        from .api import Api  # aiohttp is slow to import, and `tmsrd check` doesn't need it
        from .app import make_app

        return make_app(Api(self._site, self._open_store))
