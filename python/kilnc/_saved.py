"""The folder of a saved session, which is also an entry of the cache. `docs/python.md` describes the format.

Users store these folders, so every version that was released must stay readable.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import _machine
from ._built import Built, read_weights
from ._errors import Error, RefusedError, ToolError
from ._toolchain import LIBRARY_SUFFIX
from ._writing import write_whole

VERSION = 1
MANIFEST = "kilnc-session.json"
FILE_NAME = re.compile(r"(library|weights)-[0-9a-f]{16}\.(so|dll|bin)")


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_of_json(value: Any) -> str:
    """It stays the same when an editor or git rewrites the spaces and the ends of lines."""
    return _digest(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def write(built: Built, folder: Path) -> None:
    """Files are named by their contents and the manifest comes last, so an earlier session stays whole until then."""
    earlier_names = _file_names(folder)
    files: dict[str, dict[str, str]] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files["library"] = _write_named(folder, "library", LIBRARY_SUFFIX, built.library)
        if built.weights.size:
            files["weights"] = _write_named(folder, "weights", ".bin", built.weights.data)
        write_whole(folder / MANIFEST, _manifest(built, files))
    except OSError as cause:
        raise ToolError(f"cannot write the session to {folder}: {cause.strerror}") from None
    finally:
        # The earlier session's files go, or after a failure the new one's.
        new_names = {file["name"] for file in files.values()}
        for name in (earlier_names | new_names) - _file_names(folder):
            with suppress(OSError):
                (folder / name).unlink()


def _manifest(built: Built, files: dict[str, dict[str, str]]) -> bytes:
    session = {
        "needs": dataclasses.asdict(built.needs),
        "files": files,
        "has_main": built.has_main,
        "warnings": built.warnings,
        "report": built.report,
    }
    manifest = {"version": VERSION, "sha256": _digest_of_json(session), "session": session}
    return json.dumps(manifest, indent=1).encode() + b"\n"


def _write_named(folder: Path, role: str, suffix: str, content: bytes | memoryview) -> dict[str, str]:
    digest = _digest(content)
    name = f"{role}-{digest[:16]}{suffix}"
    write_whole(folder / name, content)
    return {"name": name, "sha256": digest}


def _file_names(folder: Path) -> set[str]:
    """Those of the session that the folder holds, if it holds one."""
    try:
        return {file["name"] for file in _read_manifest(folder)["files"].values()}
    except Error:
        return set()


def read(folder: Path, *, checks_weights: bool = True) -> Built:
    """Runs none of the folder's code. The library checks its weights too, with a faster sum, once it is loaded."""
    session = _read_manifest(folder)
    needs = _machine.Needs(**session["needs"])
    _machine.check(needs)
    files = session["files"]
    try:
        library = (folder / files["library"]["name"]).read_bytes()
        weights = read_weights(folder / files["weights"]["name"] if "weights" in files else None)
    except FileNotFoundError as cause:
        raise _damaged(folder, f"{Path(cause.filename).name} is missing") from None
    except OSError as cause:
        raise ToolError(f"cannot read {cause.filename or folder}: {cause.strerror}") from None
    _check_file(folder, files["library"], library)
    if checks_weights and "weights" in files:
        _check_file(folder, files["weights"], weights.data)
    return Built(library, weights, session["report"], session["has_main"], needs, session["warnings"])


def _check_file(folder: Path, file: Mapping[str, str], content: bytes | memoryview) -> None:
    if _digest(content) != file["sha256"]:
        raise _damaged(folder, f"{file['name']} is not the file that was saved")


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise RefusedError(
            f"{folder} is no saved session: it is not a folder with {MANIFEST}",
            remedy="name the folder that Session.save wrote; kilnc.Session opens a model",
        ) from None
    except OSError as cause:
        raise ToolError(f"cannot read {folder / MANIFEST}: {cause.strerror}") from None
    except (ValueError, RecursionError):
        raise _damaged(folder, f"{MANIFEST} is not JSON") from None
    if not isinstance(manifest, dict) or "version" not in manifest:
        raise _damaged(folder, f"{MANIFEST} has no version")
    if manifest["version"] != VERSION:
        raise RefusedError(
            f"the session in {folder} has version {manifest['version']} of the format, and this kilnc reads {VERSION}",
            remedy="upgrade kilnc, or save the session again with this one",
        )
    if "session" not in manifest or manifest.get("sha256") != _digest_of_json(manifest["session"]):
        raise _damaged(folder, f"{MANIFEST} has changed since it was saved")
    session: dict[str, Any] = manifest["session"]
    # A name must not lead out of the folder, as saving deletes the earlier session's files.
    if not all(FILE_NAME.fullmatch(file["name"]) for file in session["files"].values()):
        raise _damaged(folder, f"{MANIFEST} names a file that kilnc did not write")
    return session


def _damaged(folder: Path, cause: str) -> RefusedError:
    return RefusedError(
        f"the session in {folder} is damaged: {cause}", remedy="copy the whole folder again, or save it anew"
    )
