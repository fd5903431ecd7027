"""The models that the daemon writes into its state folder. None is ever lost to damage or to a worse successor."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tmsrd import health
from tmsrd.errors import TmsrdError
from tmsrd.estimation.model_file import Model, load_model, save_model
from tmsrd.files.output import replacing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TunedModel:
    """The latest winner of tuning or federation, the one before it, and the configured model that they replace."""

    path: Path
    configured: Path | None

    @property
    def previous(self) -> Path:
        return self.path.with_suffix(".previous.safetensors")

    def fingerprint(self) -> list[tuple[int, int]]:
        """Changes whenever one of the files does."""
        found = []
        for path in self.path, self.previous:
            with suppress(FileNotFoundError):
                stat = path.stat()
                found.append((stat.st_ino, stat.st_mtime_ns))
        return found

    def load(self) -> Model | None:
        """The first of them that is sound."""
        model = load_or_set_aside(self.path) or load_or_set_aside(self.previous)
        return model or (load_model(self.configured) if self.configured else None)

    def save(self, model: Model) -> None:
        if current := load_or_set_aside(self.path):
            save_privately(current, self.previous)
        save_privately(model, self.path)


def save_privately(model: Model, path: Path) -> None:
    try:
        with replacing(path) as draft:
            draft.chmod(0o600)
            save_model(model, draft)
    except OSError as error:
        raise TmsrdError(f"{path}: cannot be written: {error.strerror}. Check the disk.") from error
    health.unflag("train", path.name)


def load_or_set_aside(path: Path) -> Model | None:
    if not path.exists():
        return None
    try:
        return load_model(path)
    except TmsrdError as error:
        if isinstance(error.__cause__, OSError):  # the file may be sound
            message = f"{error} It is left out. Check its owner and mode."
        else:
            aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
            with suppress(FileNotFoundError):  # the daemon and the training process both read it
                path.rename(aside)
            message = (
                f"the model {path} is damaged or from a newer tmsrd, and is set aside as {aside.name}. "
                "The daemon goes on with an earlier one. Check the disk."
            )
        log.error("%s", message)
        health.flag("train", path.name, message)
        return None
