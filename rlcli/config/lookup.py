"""Finding config files by name, in rlcli's folder and in the user's."""

import re
from collections.abc import Sequence
from pathlib import Path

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
            if file := _only([file for file in files if letters(file.name) == letters(name)]):
                if file not in yaml_files(folder / group):
                    raise UsageError(f"{file} would go unread. Save it as {group}/{name}.yaml.")
                return file
    return None


def letters(name: str) -> str:
    """A file's name without its case, separators and suffix."""
    return re.sub(r"(\.(ya?ml|txt|json|toml))+$|[\W_]", "", name.casefold())


def _only(files: Sequence[Path]) -> Path | None:
    if len(files) > 1:
        raise UsageError(f"{files[0]} and {files[1]} have the same name. Keep one of them.")
    return files[0] if files else None
