"""The database file: its schema, its version and how it is opened."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from tmsrd.errors import TmsrdError

FILE_NAME = "store.sqlite"
APPLICATION_ID = int.from_bytes(b"tmsr")

# Step i takes a store from version i to version i + 1. Released steps never change: add one.
MIGRATIONS = (
    """
    CREATE TABLE layouts (id INTEGER PRIMARY KEY, description TEXT NOT NULL UNIQUE);
    CREATE TABLE readings (
        id INTEGER PRIMARY KEY,  -- the order of arrival, in which later readings replace earlier ones
        start INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        fine INTEGER NOT NULL,  -- 1 for pairs and 0 for sums, kept apart so that each can be read or pruned alone
        layout INTEGER NOT NULL REFERENCES layouts,
        coverage INTEGER NOT NULL,  -- the same for batches of like pairs
        batch BLOB NOT NULL
    );
    CREATE INDEX readings_by_start ON readings (fine, start, interval_s);
    CREATE INDEX samples_by_coverage ON readings (interval_s, coverage, start DESC) WHERE fine = 1;
    CREATE TABLE estimates (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, since cursors point at it
        start INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        layout INTEGER NOT NULL REFERENCES layouts,
        summary TEXT NOT NULL,
        row_error BLOB NOT NULL,
        row_sample_age_s BLOB NOT NULL,
        coarse BLOB NOT NULL,
        measured BLOB NOT NULL,
        tm BLOB NOT NULL,
        low BLOB NOT NULL,
        high BLOB NOT NULL
    );
    CREATE INDEX estimates_by_start ON estimates (start);
    CREATE TABLE cursors (plugin TEXT PRIMARY KEY, acknowledged INTEGER NOT NULL);
    CREATE TABLE collector_states (collector TEXT PRIMARY KEY, state BLOB NOT NULL);
    """,
)
VERSION = len(MIGRATIONS)


class Database:
    """One connection, shared by threads."""

    def __init__(self, folder: Path, *, read_only: bool) -> None:
        self._path = folder.absolute() / FILE_NAME
        self._lock = Lock()
        with self._explained():
            if not read_only:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not self._path.exists():
                    self._path.touch(mode=0o600)  # SQLite gives its side files the same mode
            uri = f"{self._path.as_uri()}?mode={'ro' if read_only else 'rw'}"
            self._connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            try:
                self._prepare(read_only)
            except BaseException:
                self._connection.close()
                raise

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._connection:
            yield self._connection

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self, read_only: bool) -> None:
        version, application, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise TmsrdError(f"{self._path} is another program's database. Set `state_dir` to a folder of its own.")
        if version > VERSION:
            raise TmsrdError(
                f"{self._path} has format {version}, from a newer tmsrd, and this one reads up to format {VERSION}. "
                "Upgrade tmsrd, or set `state_dir` to another folder."
            )
        if read_only:
            if version < VERSION:
                raise TmsrdError(f"{self._path} has the older format {version}. Start `tmsrd run` to upgrade it.")
            return
        # auto_vacuum returns pruned pages to the file system, and can only be set before the first table.
        self._connection.executescript(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f"PRAGMA journal_size_limit = {64 << 20};"
        )
        for reached, step in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN; {step} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {reached}; COMMIT;"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise TmsrdError(
                f"cannot use the store {self._path}: {cause}. Check that this user can write there "
                "and that the disk has room, or set `state_dir` to another folder."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # its other subclasses mean a bug, not damage
                raise
            raise TmsrdError(
                f"the store {self._path} is damaged: {error}. Restore a backup, or move it away to start afresh."
            ) from error
