"""Tells the user, on standard error, what a long build is doing."""

import sys
import threading
import time
from contextlib import suppress
from types import TracebackType

QUIET_SECONDS = 2.0
"""A build that is shorter shows nothing."""
LOG_SECONDS = 10.0
"""In a log or a notebook, the time between two lines on one stage."""
TICK_SECONDS = 0.25


class Progress:
    """On a terminal it is one line with a clock, which goes away. Elsewhere each stage gets a line."""

    def __init__(self, is_shown: bool) -> None:
        self._stage = ""
        self._is_done = threading.Event()
        # A program without a console has no standard error.
        self._thread = threading.Thread(target=self._show, daemon=True) if is_shown and sys.stderr else None

    def begin(self, stage: str) -> None:
        self._stage = stage

    def __enter__(self) -> "Progress":
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._is_done.set()
        if self._thread:
            self._thread.join()

    def _show(self) -> None:
        start = time.monotonic()
        if self._is_done.wait(QUIET_SECONDS):
            return
        # A closed stream is no reason to fail a build.
        with suppress(OSError, ValueError):
            if sys.stderr.isatty():
                self._show_in_place(start)
            else:
                self._show_as_lines(start)

    def _text(self, start: float) -> str:
        return f"kilnc: {self._stage}... {time.monotonic() - start:.0f} s"

    def _show_in_place(self, start: float) -> None:
        width = 0
        while not self._is_done.is_set():
            text = self._text(start)
            width = max(width, len(text))
            print(f"\r{text:{width}}", end="", file=sys.stderr, flush=True)
            self._is_done.wait(TICK_SECONDS)
        print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    def _show_as_lines(self, start: float) -> None:
        shown_stage = None
        shown_at = start
        while not self._is_done.is_set():
            if self._stage != shown_stage or time.monotonic() - shown_at >= LOG_SECONDS:
                shown_stage = self._stage
                shown_at = time.monotonic()
                print(self._text(start), file=sys.stderr, flush=True)
            self._is_done.wait(TICK_SECONDS)
