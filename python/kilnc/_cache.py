"""The user's cache of built sessions: a folder for each key, in the format of a saved session.

No step relies on the lock, which only spares work. An entry that is half written or half removed fails its checks, and
is built again.
"""

import os
import re
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from . import _saved
from ._built import Built
from ._errors import Error, RefusedError
from ._library import Library

DEFAULT_SIZE = "4G"
MOST_ENTRIES = 1000
"""Each new entry looks at all the others."""
LONGEST_WAIT_SECONDS = 600
"""For another process's build of the same session. That process may be suspended."""
KEY = re.compile(r"[0-9a-f]{64}")


def _root() -> Path:
    if chosen := os.environ.get("KILNC_CACHE_DIR"):
        return Path(chosen).expanduser()
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local", "kilnc", "Cache")
    # The XDG specification says to ignore a relative path.
    if (base := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return base / "kilnc"
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "kilnc"


def _most_bytes() -> int:
    text = os.environ.get("KILNC_CACHE_SIZE") or DEFAULT_SIZE
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMG])I?)?B?", text.strip().upper())
    if match is None:
        raise RefusedError(
            f"KILNC_CACHE_SIZE is '{text}', which is no size",
            remedy="write one such as 500M or 8G, or 0 to turn the cache off",
        )
    return int(float(match[1]) * {None: 1, "K": 2**10, "M": 2**20, "G": 2**30}[match[2]])


def _is_private(folder: Path) -> bool:
    """Whoever can write to the cache can have their code run by its user."""
    if sys.platform == "win32":
        return True
    status = folder.stat()
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _warn(cause: object) -> None:
    remedy = "set KILNC_CACHE_DIR to a folder of your own, or pass cache=False"
    warnings.warn(f"the session is not cached: {cause}\n  help: {remedy}", stacklevel=2)


@dataclass(frozen=True)
class Cache:
    folder: Path
    most_bytes: int

    @staticmethod
    def open() -> "Cache | None":
        """`None` if it is turned off or cannot be used, which never stops a session."""
        most_bytes = _most_bytes()
        if most_bytes == 0:
            return None
        try:
            folder = _root().absolute() / "sessions"
            # It holds the weights of the user's models.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_private(folder):
                raise PermissionError(f"other users can write to {folder}")
        except (OSError, RuntimeError) as cause:
            _warn(cause)
            return None
        return Cache(folder, most_bytes)

    def find(self, key: str) -> Library | None:
        entry = self.folder / key
        try:
            library = Library(_saved.read(entry, checks_weights=False))
        except Error:
            return None
        # The time of the folder is that of its last use. A cache that cannot be written to still serves.
        with suppress(OSError):
            os.utime(entry)
        return library

    def store(self, key: str, built: Built) -> None:
        entry = self.folder / key
        # A writer that was killed may have left parts.
        shutil.rmtree(entry, ignore_errors=True)
        size = len(built.library) + built.weights.size
        if size > self.most_bytes:
            warnings.warn(
                f"the session is not cached: its {size} bytes exceed KILNC_CACHE_SIZE", stacklevel=2
            )
            return
        try:
            _saved.write(built, entry)
        except Error as error:
            shutil.rmtree(entry, ignore_errors=True)
            _warn(error.cause)
        with suppress(OSError):
            self._trim()

    def _trim(self) -> None:
        """Keeps the entries that were used last."""
        entries = []
        for entry in self.folder.iterdir():
            # Another process may be removing it.
            with suppress(OSError):
                if KEY.fullmatch(entry.name):
                    size = sum(file.stat().st_size for file in entry.iterdir())
                    entries.append((entry.stat().st_mtime_ns, size, entry))
        total = 0
        for count, (_, size, entry) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if total > self.most_bytes or count > MOST_ENTRIES:
                shutil.rmtree(entry, ignore_errors=True)

    @contextmanager
    def turn(self, key: str, on_wait: Callable[[], None]) -> Iterator[None]:
        """Lets one of the workers that start together build, while the others wait for its result."""
        with ExitStack() as stack:
            # Without a lock, as on some network file systems, each builds for itself.
            with suppress(OSError):
                # Removing a lock file races with its next user, so keys share a fixed set of them.
                file = stack.enter_context((self.folder / f"lock-{key[:2]}").open("ab"))
                deadline = time.monotonic() + LONGEST_WAIT_SECONDS
                while not _try_lock(file) and time.monotonic() < deadline:
                    on_wait()
                    time.sleep(0.05)
                stack.callback(_unlock, file)
            yield


# The system releases these locks when their process ends, however it ends.
if sys.platform == "win32":
    import msvcrt

    def _try_lock(file: BinaryIO) -> bool:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _unlock(file: BinaryIO) -> None:
        with suppress(OSError):
            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try_lock(file: BinaryIO) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(file: BinaryIO) -> None:
        # Closing is not enough: a process that was forked meanwhile holds the file too.
        fcntl.flock(file, fcntl.LOCK_UN)
