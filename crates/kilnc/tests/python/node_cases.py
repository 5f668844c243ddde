"""Usage: node_cases.py FOLDER. Writes the node cases of the installed onnx package there."""

import json
import sys
import warnings
from pathlib import Path

from layout import write_case
from onnx.backend.test.case.node import collect_testcases

warnings.simplefilter("ignore")
for case in collect_testcases():
    folder = Path(sys.argv[1]) / case.name
    write_case(folder, case.model, case.data_sets)
    if case.rtol != 1e-3:
        (folder / "data.json").write_text(json.dumps({"rtol": case.rtol}))
