"""Which preset applies when none is named."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from rlcli.config.lookup import CONFIGS, find_default, find_file, letters, yaml_files
from rlcli.console import say


def default_preset(folders: Sequence[Path], algo: str, env: str, is_id: bool) -> str | None:
    """The user's preset for this env or its family, or else rlcli's. `env` may name a file."""
    ours = find_default("preset", [f"{algo}_{_unversioned(env)}"], [CONFIGS])
    if ours and not folders:  # which spares importing Gymnasium
        return ours.stem
    family = []
    if is_id and not re.search("[:<]", env):
        from rlcli.envs import naming

        env, source = naming.find(env)
        family = [f"{algo}_{kind}"] if (kind := naming.family(source)) else []
    # The user's file may have the env's version or not, and likewise its module or namespace.
    short = re.split("[:/]", env)[-1]
    names = [f"{algo}_{each}" for each in (env, _unversioned(env), short, _unversioned(short))]
    if not (own := find_default("preset", [*names, *family], folders)):
        _mention_near_misses(names[-1], algo, folders)
    file = own or ours or find_default("preset", family, [CONFIGS])
    return file.stem if file else None


def _unversioned(env: str) -> str:
    return re.sub(r"-v\d+$", "", env)


def _mention_near_misses(name: str, algo: str, folders: Sequence[Path]) -> None:
    """A file with a similar name may be a typo, or may be there for preset=NAME."""
    for file in (file for folder in folders for file in yaml_files(folder / "preset")):
        prefix = file.stem.partition("_")[0]
        is_for_another = prefix != algo and find_file(CONFIGS, f"algo/{prefix}")
        is_near = difflib.get_close_matches(letters(name), [letters(file.name)], cutoff=0.8)
        if is_near and not is_for_another:
            say(f"{file} is not applied. Name it {name}.yaml, or pass preset={file.stem}.")
