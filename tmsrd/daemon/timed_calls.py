"""Calls that may never return. Python cannot end a thread, so one that hangs is left behind."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

MAX_LEFT_BEHIND = 8


class HangError(Exception):
    pass


class TimedCalls:
    def __init__(self, name: str) -> None:
        self._name = name
        self._left_behind: list[Future[object]] = []

    def call(self, function: Callable[[], object], limit_s: float, is_excused: Callable[[], bool] = bool) -> None:
        """Raise what it raises, or HangError. The time starts again whenever it `is_excused`."""
        self._left_behind = [call for call in self._left_behind if not call.done()]
        if len(self._left_behind) >= MAX_LEFT_BEHIND:
            raise HangError(f"{MAX_LEFT_BEHIND} calls to it still hang, so it gets no more. Restart the daemon.")
        call: Future[object] = Future()

        def run() -> None:
            try:
                call.set_result(function())
            except Exception as error:
                call.set_exception(error)

        Thread(target=run, name=self._name, daemon=True).start()
        # Steps are counted, so that the time for which the daemon was suspended is not.
        step_s, waited_s = min(limit_s / 4, 1), 0.0
        while not wait([call], step_s).done:
            waited_s = 0 if is_excused() else waited_s + step_s
            if waited_s >= limit_s:
                self._left_behind.append(call)
                raise HangError(f"it gave no answer in {limit_s:g} s.")
        call.result()
