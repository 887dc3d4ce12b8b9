"""Having Hydra merge a choice of config files. Every private Hydra name stays in this file."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

# Hydra's public way to make a loader takes over its global state, which a caller may be using.
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlcli.config.algo_class import IMPORT_PATH, class_config
from rlcli.config.lookup import CONFIGS, YAML_SUFFIX, find_file, yaml_files
from rlcli.config.yaml_reader import read_yaml
from rlcli.errors import UsageError
from rlcli.settings import dotted

_HEADER = re.compile(r"^(?:---)?\s*#+\s*@package:? +(\S+)", re.MULTILINE)


def make_loader(folders: Sequence[Path]) -> ConfigLoaderImpl:
    setup_globals()
    Plugins.instance().register(FolderSource)
    search_path = ConfigSearchPathImpl()
    search_path.append("hydra", "pkg://hydra.conf")
    for folder in folders:
        search_path.append("command-line", f"rlcli://{folder.resolve()}")
    search_path.append("main", f"rlcli://{CONFIGS}")
    search_path.append("schema", "structured://")
    return ConfigLoaderImpl(search_path)


def options_in(loader: ConfigLoaderImpl, group: str) -> list[str]:
    """The loader's own method would first copy all that it knows, for each word of a command."""
    return loader.repository.get_group_options(group)


class Merged:
    """The settings that the file `name` gives, with the other files that `picks` choose."""

    def __init__(self, folders: Sequence[Path], name: str, *picks: str) -> None:
        self._folders, self._loader = folders, make_loader(folders)
        self._request = name, list(picks), RunMode.RUN
        with hydra_errors():
            loaded = self._loader.load_configuration(*self._request)
        config: Any = OmegaConf.to_container(loaded, enum_to_str=True)
        self.hydra = config.pop("hydra")
        self.config: dict[str, Any] = config  # with interpolations unresolved
        self.choices = self.hydra["runtime"]["choices"]  # the file of each group

    def files(self) -> list[tuple[str, str]]:
        """The name of each file, and the key that its settings go under."""
        entries = self._loader.compute_defaults_list(*self._request).defaults
        return [(str(entry.config_path), str(entry.package)) for entry in entries]

    @cached_property
    def user_keys(self) -> set[str]:
        """The dotted keys that the user's files set."""
        keys: set[str] = set()
        for name, package in self.files() if self._folders else []:
            found = (find_file(folder, name) for folder in self._folders)
            if file := next(filter(None, found), None):
                data = read_yaml(file, package=package)
                keys.update(dotted.flatten(data, f"{package}.".lstrip(".")))
        return keys


def merge(folders: Sequence[Path], name: str, *picks: str) -> Merged:
    """Merge the files, and name the usual slips in them."""
    merged = Merged(folders, name, *picks)
    config = merged.config
    if not config.keys() >= {"steps", "threads", "checkpoint"}:
        raise UsageError(
            f"{name}.yaml must build on rlcli's settings. Begin it with: defaults: [config, _self_]"
        )
    for group in "algo", "head", "encoder", "env":
        if not isinstance(config.get(group), dict):
            raise UsageError(f"{group} must be a group of settings.")
    chosen, named = merged.choices.get("algo"), str(config["algo"].get("name")).lower()
    if chosen != named and all(find_file(CONFIGS, f"algo/{each}") for each in (named, chosen)):
        raise UsageError(
            f"algo.name would only relabel {chosen}. "
            f"Choose under defaults, as in: - override algo: {named}"
        )
    if merged.hydra["callbacks"] or merged.hydra["job"]["env_set"]:
        raise UsageError("hydra.callbacks and hydra.job.env_set have no effect in rlcli.")
    return merged


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Raise Hydra's and OmegaConf's errors as usage errors."""
    try:
        yield
    except RecursionError:
        raise UsageError("A config file includes itself under defaults.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        # The first paragraph says what is wrong; the rest lists the search path.
        text = f"{error}\n{error.__cause__ or ''}".split("\n\n")[0]
        raise UsageError(" ".join(text.split())) from None


class FolderSource(ConfigSource):
    """A folder of config files, which are read with `read_yaml`."""

    @staticmethod
    def scheme() -> str:
        return "rlcli"

    def load_config(self, config_path: str) -> ConfigResult:
        if file := find_file(Path(self.path), config_path):
            data, package = _read(file, config_path)
        else:
            data, package = class_config(config_path.removeprefix("algo/")), None
        if isinstance(entries := data.get("defaults"), list):
            entries[:] = [YAML_SUFFIX.sub("", e) if isinstance(e, str) else e for e in entries]
            for word in None, "none", "auto":  # choices of preset that are not files
                if {"override preset": word} in entries:
                    entries.remove({"override preset": word})
                    data["preset"] = word
            entries += [] if "_self_" in entries else ["_self_"]
            # rlcli's defaults go first, or they would overwrite the user's values.
            entries.sort(key=lambda entry: not self._brings_defaults(entry, config_path))
        config = OmegaConf.create(data)
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def _brings_defaults(self, entry: Any, parent: str) -> bool:
        """Whether an entry of `parent`'s defaults list is one of rlcli's files, or includes one."""
        if not isinstance(entry, str):
            return False
        name = posixpath.join(posixpath.dirname(parent), entry.partition("@")[0]).lstrip("/")
        if find_file(CONFIGS, name):
            return True
        file = find_file(Path(self.path), name)
        entries = _read(file, name)[0].get("defaults") if file else None
        return any(self._brings_defaults(each, name) for each in entries or ())

    def is_config(self, config_path: str) -> bool:
        group, _, name = YAML_SUFFIX.sub("", config_path).rpartition("/")
        file = find_file(Path(self.path), config_path)
        if Path(self.path) == CONFIGS:
            if group == "algo" and IMPORT_PATH.fullmatch(name):
                return True
        elif file and group != "preset" and find_file(CONFIGS, config_path):
            usage = f"{group}=NAME" if group else "--config-name, or for a run, config_from=RUN"
            raise UsageError(
                f"{file} would go unread: rlcli has a file of that name. "
                f"Rename it and pass {usage}."
            )
        return file is not None and file.stem == name

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def available(self) -> bool:
        return self.is_group("")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return [file.stem for file in yaml_files(Path(self.path, config_path))]


def _read(file: Path, config_path: str) -> tuple[dict[str, Any], str | None]:
    """A file's contents, and the package that its header gives. A preset needs no header."""
    group = posixpath.dirname(config_path)
    header = _HEADER.search(file.read_text("utf-8-sig", errors="replace"))
    package = header[1] if header else "_global_" if group == "preset" else None
    return read_yaml(file, package="" if package == "_global_" else package or group), package
