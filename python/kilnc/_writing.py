"""Writes a file whole or not at all."""

import secrets
from pathlib import Path


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """A failure leaves an earlier file as it was."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
