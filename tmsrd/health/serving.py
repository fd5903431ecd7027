"""The way for a plugin to serve HTTP: aiohttp, on a thread of its own."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future
from ipaddress import ip_address
from threading import Thread
from typing import TYPE_CHECKING

from tmsrd.config.address import Address, Listen
from tmsrd.errors import TmsrdError

if TYPE_CHECKING:
    from aiohttp import web
    from aiohttp.typedefs import Handler

__all__ = ["Address", "Listen", "Server"]

LINGER_S = 1  # at a stop, for requests that are under way


class Server:
    """`make_app` is called on the server's thread. Other threads reach that through `loop.call_soon_threadsafe`."""

    loop: asyncio.AbstractEventLoop

    def __init__(self, listen: Address, make_app: Callable[[], "web.Application"]) -> None:
        self._listen, self._make_app = listen, make_app
        self._thread: Thread | None = None

    def start(self) -> None:
        listening: Future[None] = Future()
        thread = Thread(target=asyncio.run, args=(self._serve(listening),), name=f"http {self._listen}", daemon=True)
        thread.start()
        try:
            listening.result()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise TmsrdError(f"cannot listen on {self._listen}: {cause}. Change `listen`, or free the port.") from None
        self._thread = thread

    def stop(self) -> None:
        if thread := self._thread:
            self._thread = None
            self.loop.call_soon_threadsafe(self._stopping.set)
            thread.join()

    async def _serve(self, listening: Future[None]) -> None:
        from aiohttp import web  # slow to import, and `tmsrd check` doesn't need it

        self.loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        try:
            app = self._make_app()
            if ip_address(self._listen.host).is_loopback:
                app.middlewares.insert(0, web.middleware(_refuse_other_hosts))
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=LINGER_S, handler_cancellation=True)
            await runner.setup()
            await web.TCPSite(runner, *self._listen).start()
        except Exception as error:
            listening.set_exception(error)
            return
        listening.set_result(None)
        await self._stopping.wait()
        await runner.cleanup()


async def _refuse_other_hosts(request: "web.Request", handler: "Handler") -> "web.StreamResponse":
    """A web site can point its own name at 127.0.0.1, and so have a visitor's browser read what is on loopback."""
    from aiohttp import web

    try:
        if request.url.host != "localhost":
            ip_address(request.url.host or "")
    except ValueError:
        advice = "Ask for localhost or 127.0.0.1. A proxy must send one of them as the Host header.\n"
        raise web.HTTPMisdirectedRequest(text=advice) from None
    return await handler(request)
