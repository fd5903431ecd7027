"""An MQTT broker on loopback, on a thread of this process."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from threading import Event, Thread

from tmsrd.errors import TmsrdError


@contextmanager
def embedded_broker(port: int) -> Iterator[None]:
    try:
        from amqtt.broker import Broker
    except ImportError as error:
        raise TmsrdError(
            "the demo needs the broker amqtt. Install tmsrd with its `demo` extra, or run `pip install amqtt`."
        ) from error
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # it warns of every client that leaves
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    started: Future[None] = Future()
    done = Event()

    async def serve() -> None:
        try:
            broker = Broker(config)
            await broker.start()
        except Exception as error:
            started.set_exception(TmsrdError(f"cannot start the demo's broker: {error}. Run the demo again."))
            return
        started.set_result(None)
        await asyncio.to_thread(done.wait)
        with suppress(asyncio.CancelledError):  # amqtt raises it when a delivery is in flight
            await broker.shutdown()

    thread = Thread(target=asyncio.run, args=[serve()], name="broker", daemon=True)
    thread.start()
    try:
        started.result()
        yield
    finally:
        done.set()
        thread.join(timeout=10)
