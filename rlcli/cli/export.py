"""Write a policy as one ONNX file. RUN is a run folder or one of its checkpoints.

out=FILE.onnx        by default RUN/policy.onnx
checkpoint=latest    or best, or a step
trust=true           let someone else's run import the code that it names

The graph takes a batch of raw observations and gives the deterministic action. The file is
written only after it has acted as the policy does, in onnxruntime.
"""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from rlcli.cli.arguments import read_arguments
from rlcli.settings.checking import parse


def main(argv: Sequence[str]) -> int:
    (path,), values, as_json = read_arguments(argv, "export", "RUN", __doc__, has_json=True)
    from rlcli.exports import ExportOptions, export

    with redirect_stdout(sys.stderr):  # whatever the user's modules print
        exported = export(path, parse(ExportOptions, values))
    print(json.dumps(exported) if as_json else _summary(exported))
    return 0


def _summary(exported: dict[str, Any]) -> str:
    values = [(side, value) for side in ("input", "output") for value in exported[f"{side}s"]]
    width = max(len(value["name"]) for _, value in values)
    lines = [f"Wrote {exported['path']} ({exported['bytes']:,} bytes)."]
    for side, value in values:
        shape = ", ".join(map(str, value["shape"]))
        lines.append(f"  {side:<8}{value['name']:<{width}}  {value['dtype']} [{shape}]")
    found = []
    if difference := exported["largest_difference"]:
        found.append(f"the largest difference was {difference:.1e}")
    if tipped := exported["choices_tipped"]:
        found.append(f"{tipped} differed, as near ties can")
    lines.append(
        f"Checked {exported['actions_checked']} actions in onnxruntime against policy.act: "
        f"{'; '.join(found) or 'all were equal'}."
    )
    return "\n".join(lines)
