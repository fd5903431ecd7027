"""Keeps each experiment's result on disk, so that a run that is stopped goes on where it was."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Result = dict[str, Any]


def options(description: str, name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.add_argument("data", type=Path, help="the folder of geant.npz, abilene.npz and meta.npz")
    parser.add_argument(
        "--cache", type=Path, default=Path.home() / ".cache" / f"tmsrd-{name}", help="remove it to rerun"
    )
    parser.add_argument("--develop", action="store_true", help="use only the first 70%% of each series, and only print")
    torch.set_num_threads(1)  # the networks are too small to gain from more
    return parser.parse_args()


class Cache:
    def __init__(self, folder: Path, develop: bool) -> None:
        self._folder = folder / ("develop" if develop else "scored")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._spent: dict[str, float] = {}

    def get(self, name: str, run: Callable[[], Result]) -> Result:
        path = self._folder / f"{name.replace(' ', '_')}.json"
        if not path.exists():
            start = time.process_time()
            result = run() | {"cpu_s": time.process_time() - start}
            path.with_suffix(".part").write_text(json.dumps(result))
            path.with_suffix(".part").replace(path)
            print(name, {key: value for key, value in result.items() if not isinstance(value, list)}, flush=True)
        result = json.loads(path.read_text())
        self._spent[name] = result["cpu_s"]
        return result

    @property
    def cpu_minutes(self) -> float:
        """What the results asked for so far took to make."""
        return sum(self._spent.values()) / 60
