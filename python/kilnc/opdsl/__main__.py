"""`python -m kilnc.opdsl FILE OUT` writes the ops of a Python file as text, which is how `--ops` reads one."""

import runpy
import sys
import traceback
from pathlib import Path

from ._op import DefinedOpCallable
from ._text import HEADER


def main(file: str, output: str) -> int:
    # As for a script, its neighbours can be imported.
    sys.path[0], sys.argv = str(Path(file).absolute().parent), [file]
    try:
        names = runpy.run_path(file, run_name=Path(file).stem.removeprefix("__"))
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != file:
            frames = frames.tb_next
        lines = traceback.format_exception_only(error)
        own = [
            frame
            for frame in traceback.extract_tb(frames)
            if Path(frame.filename).parent != Path(__file__).parent
        ]
        Path(output).write_text("".join([*lines, *traceback.format_list(own[-3:])]), "utf-8", "replace")
        return 3
    ops = dict.fromkeys(value for value in names.values() if isinstance(value, DefinedOpCallable))
    Path(output).write_text(HEADER + "".join(op.op_source() for op in ops), "utf-8", "replace")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
