"""The database file: its schema, its version and how it is opened."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock

from tmsrd.errors import TmsrdError

FILE_NAME = "store.sqlite"
DAMAGE_NOTE = "store.sqlite-damaged"  # whichever process finds damage leaves this for the daemon
WAL_BYTES = 1 << 20
PAGE_BYTES = 16384  # a quarter of the default's pages in a large blob, and still little to write for a small one
APPLICATION_ID = int.from_bytes(b"tmsr")

# Step i takes a store from version i to version i + 1. Released steps never change: add one.
MIGRATIONS = (
    """
    CREATE TABLE layouts (id INTEGER PRIMARY KEY, description TEXT NOT NULL);
    CREATE TABLE imports (id INTEGER PRIMARY KEY, digest TEXT UNIQUE, finished INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE readings (
        id INTEGER PRIMARY KEY,  -- the order of arrival, in which later readings replace earlier ones
        start INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        fine INTEGER NOT NULL,  -- 1 for pairs and 0 for sums, kept apart so that each can be read or pruned alone
        layout INTEGER NOT NULL REFERENCES layouts,
        imported INTEGER NOT NULL,  -- the import's id, or 0 for what a collector sent
        coverage INTEGER NOT NULL,  -- the same for batches of like pairs
        count INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        batch BLOB NOT NULL
    );
    CREATE INDEX readings_by_start ON readings (fine, start, interval_s, imported);
    CREATE INDEX collected_by_start ON readings (fine, start) WHERE imported = 0;
    CREATE INDEX readings_by_import ON readings (imported) WHERE imported != 0;
    CREATE INDEX samples_by_coverage ON readings (interval_s, coverage, start DESC, count, imported) WHERE fine = 1;
    CREATE TABLE closings (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, since cursors point at it
        start INTEGER NOT NULL,
        until INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        outcome TEXT NOT NULL  -- estimated, forwarded, or the reason for a gap
    );
    CREATE INDEX closings_by_end ON closings (until);
    CREATE TABLE pruned (start INTEGER NOT NULL, until INTEGER PRIMARY KEY);  -- runs of closings that had readings
    CREATE TABLE estimates (
        id INTEGER PRIMARY KEY REFERENCES closings,
        start INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        layout INTEGER NOT NULL REFERENCES layouts,
        checksum INTEGER NOT NULL,
        tm_checksum INTEGER NOT NULL,
        summary TEXT NOT NULL,
        row_error BLOB NOT NULL,
        row_sample_age_s BLOB NOT NULL,
        coarse BLOB NOT NULL,
        tm BLOB NOT NULL,
        measured BLOB NOT NULL,
        low BLOB NOT NULL,
        high BLOB NOT NULL
    );
    CREATE INDEX estimates_by_start ON estimates (start);
    CREATE TABLE cursors (plugin TEXT PRIMARY KEY, closing INTEGER NOT NULL, until INTEGER);
    CREATE TABLE collector_states (collector TEXT PRIMARY KEY, checksum INTEGER NOT NULL, state BLOB NOT NULL);
    """,
)
VERSION = len(MIGRATIONS)


class StoreError(TmsrdError):
    """The store cannot be read or written."""


class Database:
    """One connection, shared by threads."""

    def __init__(self, folder: Path, *, read_only: bool) -> None:
        self.path = folder.absolute() / FILE_NAME
        self._lock = RLock()
        with self._explained():
            if not read_only:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not self.path.exists():
                    self.path.touch(mode=0o600)  # SQLite gives its side files the same mode
            uri = f"{self.path.as_uri()}?mode={'ro' if read_only else 'rw'}"
            self._connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            try:
                self._inode = self.path.stat().st_ino
                self._prepare(read_only)
            except BaseException:
                self._connection.close()
                raise

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._connection:
            # SQLite would go on with the file that it has open, and what it wrote there would be lost.
            if not self.path.exists() or self.path.stat().st_ino != self._inode:
                raise StoreError(f"the store {self.path} was set aside, removed or replaced while in use. Start again.")
            yield self._connection

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self, read_only: bool) -> None:
        version, application, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise TmsrdError(f"{self.path} is another program's database. Set `state_dir` to a folder of its own.")
        if version > VERSION:
            raise TmsrdError(
                f"{self.path} has format {version}, from a newer tmsrd, and this one reads up to format {VERSION}. "
                "Upgrade tmsrd, or set `state_dir` to another folder."
            )
        if read_only:
            if version < VERSION:
                raise TmsrdError(f"{self.path} has the older format {version}. Start `tmsrd run` to upgrade it.")
            return
        if not tables:  # these cannot be set later. auto_vacuum lets pruned pages go back to the disk
            self._connection.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;")
        self._connection.executescript(
            f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;
            PRAGMA wal_autocheckpoint = {WAL_BYTES // PAGE_BYTES}; PRAGMA journal_size_limit = {WAL_BYTES};"""
        )
        for reached, step in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN; {step} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {reached}; COMMIT;"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            if _means_damage(error):
                with suppress(OSError):
                    self.path.with_name(DAMAGE_NOTE).touch(0o600)
                raise StoreError(
                    f"the store {self.path} is damaged: {str(error)[:80]}. "
                    "The daemon sets it aside, and keeps what can still be read."
                ) from error
            if not isinstance(error, OSError | sqlite3.OperationalError):
                raise
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(
                f"cannot use the store {self.path}: {cause}. Check that the disk has room and that this user can "
                "write there, or set `state_dir` to another folder."
            ) from error


def _means_damage(error: Exception) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(("Could not decode", "unsupported file format"))
    return type(error) is sqlite3.DatabaseError  # its other subclasses mean a bug
