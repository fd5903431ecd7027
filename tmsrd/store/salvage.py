"""Sets a damaged store aside, and starts a new one with what can still be read of it."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tmsrd.components import Site
from tmsrd.store import blobs
from tmsrd.store.database import DAMAGE_NOTE, FILE_NAME, Database, StoreError
from tmsrd.store.layout import layout_id
from tmsrd.store.pruning import room_on_disk
from tmsrd.store.store import Store

# What matters most comes first, in case the disk has no room for all.
TABLES = ("layouts", "imports", "collector_states", "closings", "pruned", "cursors", "readings", "estimates")
DRAFT = "salvaging"
COMMIT_BYTES = 8 << 20
LONGEST_LEAP = 2**48


@dataclass(frozen=True)
class Salvage:
    folder: Path  # where the damaged files now are
    readings: int  # batches that were kept
    estimates: int


def is_damaged(folder: Path) -> bool:
    return (folder / DAMAGE_NOTE).exists()


def folders_set_aside(folder: Path) -> list[Path]:
    return sorted(folder.glob("damaged-*"))


def set_aside(folder: Path, site: Site, on_progress: Callable[[], None] = lambda: None) -> Salvage:
    """Only for the holder of the folder's lock, with the store closed.

    The new store takes the old one's place only when it is whole, so a copy that is cut short is begun again.
    """
    draft = folder / DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    with Store(draft, site) as new:  # it has the site's layout, even if the old one has lost that
        kept = _copy_tables(folder / FILE_NAME, new.database, on_progress)
    try:
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("damaged-%Y%m%dT%H%M%SZ-", time.gmtime()), dir=folder))
        # The old log goes first and the note last, so that after a crash in between no old log meets a new store.
        _move(folder, aside, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", FILE_NAME)
        _move(draft, folder, FILE_NAME, f"{FILE_NAME}-wal")
        _move(folder, aside, DAMAGE_NOTE)
        shutil.rmtree(draft)
    except OSError as error:
        raise StoreError(f"cannot set the damaged store in {folder} aside: {error.strerror}. Move it away.") from None
    return Salvage(aside, kept["readings"], kept["estimates"])


def _move(source: Path, target: Path, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            (source / name).rename(target / name)


def _copy_tables(damaged: Path, new: Database, on_progress: Callable[[], None]) -> dict[str, int]:
    kept, uri = dict.fromkeys(TABLES, 0), f"{damaged.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error, StoreError), closing(sqlite3.connect(uri, uri=True)) as old:
        old.row_factory = sqlite3.Row
        old.execute("PRAGMA writable_schema = ON")  # which also lets a file that was cut short be read
        for table in TABLES:
            kept[table] = _copy(_readable_rows(old, table), table, new, on_progress)
    with new.transaction() as db:
        db.execute("UPDATE cursors SET closing = min(closing, (SELECT coalesce(max(id), 0) FROM closings))")
    return kept


def _copy(rows: Iterator[sqlite3.Row], table: str, new: Database, on_progress: Callable[[], None]) -> int:
    kept = pending_bytes = 0
    with new.transaction() as db:
        layouts = {layout for (layout,) in db.execute("SELECT id FROM layouts")}
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
        for row in rows:
            with suppress(sqlite3.IntegrityError, IndexError):
                if _is_intact(table, row, layouts):
                    db.execute(insert, [row[name] for name in columns])
                    kept += 1
            pending_bytes += sum(len(value) for value in row if isinstance(value, bytes))
            if pending_bytes > COMMIT_BYTES:
                db.commit()
                on_progress()
                pending_bytes = 0
                if room_on_disk(new.path.parent) < 2 * COMMIT_BYTES:
                    break
    return kept


def _readable_rows(old: sqlite3.Connection, table: str) -> Iterator[sqlite3.Row]:
    """In order of id, leaping ever further over those that cannot be read."""
    position, leap = 0, 1
    while leap < LONGEST_LEAP:
        try:
            query = f"SELECT rowid AS position, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
            if (row := old.execute(query, (position,)).fetchone()) is None:
                return
        except (sqlite3.Error, UnicodeDecodeError):
            position, leap = position + leap, leap + 1 + leap // 4
            continue
        position, leap = max(row["position"], position + 1), 1
        yield row


def _is_intact(table: str, row: sqlite3.Row, layouts: set[int]) -> bool:
    try:
        match table:
            case "layouts":
                return bool(layout_id(str(row["description"])) == row["id"])
            case "closings":
                return all(isinstance(row[name], int) for name in ("start", "until", "interval_s"))
            case "pruned":
                return isinstance(row["start"], int)
            case "readings":
                blobs.checked_readings(row)
            case "estimates":
                blobs.check_estimate(row)
            case _:
                return True
    except sqlite3.DatabaseError:
        return False
    return row["layout"] in layouts
