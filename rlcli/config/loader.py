"""Hydra's config loader, set up on rlcli's folders. Every private Hydra name stays in this file."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Hydra's public way to make a loader takes over its global state, which a caller may be using.
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.config_loader import ConfigLoader
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from rlcli.config.algo_class import IMPORT_PATH, class_config
from rlcli.config.lookup import CONFIGS, YAML_SUFFIX, find_file, yaml_files
from rlcli.config.yaml_reader import read_yaml
from rlcli.errors import UsageError

_HEADER = re.compile(r"^(?:---)?\s*#+\s*@package:? +(\S+)", re.MULTILINE)


def make_loader(folders: Sequence[Path] = ()) -> ConfigLoader:
    setup_globals()
    Plugins.instance().register(FolderSource)
    search_path = ConfigSearchPathImpl()
    search_path.append("hydra", "pkg://hydra.conf")
    for folder in folders:
        search_path.append("command-line", f"rlcli://{folder.resolve()}")
    search_path.append("main", f"rlcli://{CONFIGS}")
    search_path.append("schema", "structured://")
    return ConfigLoaderImpl(search_path)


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
        folder = Path(self.path, config_path)
        if results_filter == ObjectType.GROUP:
            return [path.name for path in folder.iterdir() if path.is_dir()]
        return [file.stem for file in yaml_files(folder)]


def _read(file: Path, config_path: str) -> tuple[dict[str, Any], str | None]:
    """A file's contents, and the package that its header gives. A preset needs no header."""
    group = posixpath.dirname(config_path)
    header = _HEADER.search(file.read_text("utf-8-sig", errors="replace"))
    package = header[1] if header else "_global_" if group == "preset" else None
    return read_yaml(file, package="" if package == "_global_" else package or group), package
