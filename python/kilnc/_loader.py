"""Loads a shared library for as long as its owner lives. ctypes itself never unloads one."""

import ctypes
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path

from ._errors import ToolError
from ._toolchain import LIBRARY_SUFFIX


def open_for(owner: object, code: bytes, *, has_threads: bool) -> ctypes.CDLL:
    # The system loads a file only once, and its static memory would then serve every owner. So each gets a copy.
    folder = Path(tempfile.mkdtemp(prefix="kilnc-"))
    path = folder / f"model{LIBRARY_SUFFIX}"
    try:
        path.write_bytes(code)
        library = ctypes.CDLL(str(path))
    except OSError as cause:
        raise ToolError(
            f"the built model cannot be loaded: {cause}",
            remedy="install any library that is named; TMPDIR must be a folder that may hold programs",
        ) from None
    finally:
        # Windows and NFS keep the file of a loaded library, so `_close` tries again.
        shutil.rmtree(folder, ignore_errors=True)
    if not _keep_openmp(library, has_threads):
        return library
    # At exit, a daemon thread may still be running the model.
    weakref.finalize(owner, _close, library._handle, folder).atexit = False
    return library


def _close(handle: int, folder: Path) -> None:
    if sys.platform == "win32":
        ctypes.windll.kernel32.FreeLibrary(ctypes.c_void_p(handle))
    else:
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
    shutil.rmtree(folder, ignore_errors=True)


class _DlInfo(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("base_and_symbol", ctypes.c_void_p * 3)]


def _keep_openmp(library: ctypes.CDLL, has_threads: bool) -> bool:
    """OpenMP's threads outlive the model and idle in the runtime's code, so that is loaded for good.

    False where the runtime is part of the library, which must then stay.
    """
    if sys.platform == "win32":
        return not has_threads
    if hasattr(library, "omp_get_thread_num"):
        runtime = _DlInfo()
        ctypes.CDLL(None).dladdr(library.omp_get_thread_num, ctypes.byref(runtime))
        ctypes.CDLL(os.fsdecode(runtime.file))
    return True
