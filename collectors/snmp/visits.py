"""Asks many devices one question each, outside the rounds of polling."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from typing import TypeVar

from .config import DeviceSection
from .messages import DeviceFault
from .session import Session
from .timing import Clock

AT_ONCE = 200  # each has a socket, and the usual limit on open files is 1,024
T = TypeVar("T")


def visit(devices: Sequence[DeviceSection], ask: Callable[[Session, DeviceSection], Awaitable[T]]) -> list[T | str]:
    """Each device's answer, or a sentence on why it gave none."""

    async def one(device: DeviceSection, room: asyncio.Semaphore) -> T | str:
        async with room:
            with closing(Session(device, Clock())) as session:
                try:
                    return await ask(session, device)
                except DeviceFault as fault:
                    return f"{fault}."

    async def everyone() -> list[T | str]:
        room = asyncio.Semaphore(AT_ONCE)
        return await asyncio.gather(*(one(device, room) for device in devices))

    return asyncio.run(everyone())
