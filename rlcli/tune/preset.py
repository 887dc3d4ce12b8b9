"""Writing a study's winner as a preset."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from rlcli.formatting import figure
from rlcli.settings import dotted
from rlcli.store.files import replace_file
from rlcli.tune.search import OF_ONE_RUN, Finalist

PRESET = "tuned"


def write_preset(
    study: Path, winner: Finalist, start: Mapping[str, Any], plain: Mapping[str, Any]
) -> Path:
    """Write how the winner, applied to the `start` config, differs from `plain`, with no preset."""
    changes = dotted.changes(plain, dotted.updated(start, winner.values))
    kept = {key: value for key, value in changes.items() if key not in OF_ONE_RUN}
    settings = yaml.safe_dump(dotted.updated({}, kept), sort_keys=False, allow_unicode=True)
    header = (
        "# @package _global_\n"
        f"# From rlcli tune: {winner.name}, with a mean return of {figure(fmean(winner.returns))} "
        f"on {len(winner.returns)} fresh seeds.\n"
    )
    path = study / "preset" / f"{PRESET}.yaml"
    path.parent.mkdir(exist_ok=True)
    # The values are resolved already, and must not be interpolated again.
    replace_file(path, (header + settings.replace("${", r"\${")).encode())
    return path
