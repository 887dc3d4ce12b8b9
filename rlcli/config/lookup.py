"""Finding config files, by name or by env, in rlcli's folder and in the user's."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from rlcli.console import say
from rlcli.errors import UsageError
from rlcli.paths import user_path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, and beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
YAML_SUFFIX = re.compile(r"\.ya?ml$", re.IGNORECASE)


def config_folders(names: Sequence[str | Path]) -> list[Path]:
    folders = [user_path(name) for name in names]
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"The config folder {folder} does not exist.")
    return [folder for folder in folders if folder.resolve() != CONFIGS]


def yaml_files(folder: Path) -> list[Path]:
    return sorted(f for f in folder.glob("[!.]*") if YAML_SUFFIX.search(f.name) and f.is_file())


def find_file(folder: Path, name: str) -> Path | None:
    """The file for a name such as algo/sac, in any case, and with either YAML suffix."""
    wanted = folder / YAML_SUFFIX.sub("", name)
    return _only([f for f in yaml_files(wanted.parent) if f.stem.lower() == wanted.name.lower()])


def find_default(group: str, names: Sequence[str], folders: Sequence[Path]) -> Path | None:
    """The preset or search space that applies unasked: the first of `names` that has a file.

    Nobody types its name, so a slip in it would go unnoticed. Case and separators do not count,
    and a file with the wrong suffix or in a misspelled folder is refused.
    """
    for folder in folders:
        places = [path for path in folder.iterdir() if path.name.lower() in (group, f"{group}s")]
        files = [file for place in places for file in place.glob("[!.]*")]
        for name in names:
            if file := _only([file for file in files if _letters(file.name) == _letters(name)]):
                if file not in yaml_files(folder / group):
                    raise UsageError(f"{file} would go unread. Save it as {group}/{name}.yaml.")
                return file
    return None


def default_preset(folders: Sequence[Path], algo: str, env: str, is_id: bool) -> str | None:
    """The user's preset for this env or its family, or else rlcli's for this env.

    `env` may name a file.
    """
    ours = find_default("preset", [f"{algo}_{_unversioned(env)}"], [CONFIGS])
    if not folders:  # which spares importing Gymnasium
        return ours.stem if ours else None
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
    file = own or ours
    return file.stem if file else None


def _unversioned(env: str) -> str:
    return re.sub(r"-v\d+$", "", env)


def _mention_near_misses(name: str, algo: str, folders: Sequence[Path]) -> None:
    """A file with a similar name may be a typo, or may be there for preset=NAME."""
    for file in (file for folder in folders for file in yaml_files(folder / "preset")):
        prefix = file.stem.partition("_")[0]
        is_for_another = prefix != algo and find_file(CONFIGS, f"algo/{prefix}")
        is_near = difflib.get_close_matches(_letters(name), [_letters(file.name)], cutoff=0.8)
        if is_near and not is_for_another:
            say(f"{file} is not applied. Name it {name}.yaml, or pass preset={file.stem}.")


def _letters(name: str) -> str:
    """A file's name without its case, separators and suffix."""
    return re.sub(r"(\.(ya?ml|txt|json|toml))+$|[\W_]", "", name.casefold())


def _only(files: Sequence[Path]) -> Path | None:
    if len(files) > 1:
        raise UsageError(f"{files[0]} and {files[1]} have the same name. Keep one of them.")
    return files[0] if files else None
