"""Hydra's config loader, set up on rlcli's configs. Every private Hydra name stays in this file."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins import (
    basic_launcher,  # noqa: F401 (registers its config)
    basic_sweeper,
    file_config_source,
)
from hydra._internal.core_plugins.importlib_resources_config_source import (
    ImportlibResourcesConfigSource,
)
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from rlcli.errors import UsageError

__all__ = [
    "CONFIGS",
    "Hydra",
    "combinations",
    "get_args_parser",
    "launch",
    "load_plugins",
    "make_loader",
]

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, and beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class FileConfigSource(file_config_source.FileConfigSource):
    """Names the file that cannot be read, and sees a `# @package` line behind a BOM or `---`.

    It has its base's name because Hydra's search for plugins then leaves it registered.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            loaded = super().load_config(config_path)
            text = path.read_text("utf-8-sig").lstrip().removeprefix("---")
            loaded.header = self._get_header_dict(text)
            return loaded
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
        except (YAMLError, OSError, ValueError) as error:
            raise UsageError(
                f"{path} is not a valid config: {' '.join(str(error).split())}"
            ) from None


def _register_sources() -> None:
    for source in FileConfigSource, ImportlibResourcesConfigSource, StructuredConfigSource:
        SourcesRegistry.instance().types[source.scheme()] = source


def load_plugins() -> Plugins:
    """Import the installed launchers, which makes their configs known."""
    return Plugins.instance()


def make_loader(config_dirs: Sequence[str | Path] = ()) -> ConfigLoader:
    """Hydra's own entry points import every installed plugin first, which few commands need."""
    setup_globals()
    _register_sources()
    search_path = ConfigSearchPathImpl()
    search_path.append("hydra", "pkg://hydra.conf")
    search_path.append("main", f"file://{CONFIGS}")
    for folder in config_dirs:
        if not Path(folder).is_dir():
            raise UsageError(f"The config folder {folder} does not exist.")
        search_path.append("command-line", f"file://{Path(folder).resolve()}")
    search_path.append("schema", "structured://")
    return ConfigLoaderImpl(search_path)


def combinations(overrides: list[Override]) -> list[list[str]]:
    """The overrides of each job in a sweep, in Hydra's order."""
    return basic_sweeper.BasicSweeper.split_arguments(overrides, max_batch_size=None)[0]


class _Numbering(ConfigLoaderImpl):
    """What a launcher asks for each job's config. Jobs are composed already: it gets a number."""

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        config = copy.deepcopy(master_config)
        (config.number,) = map(int, sweep_overrides)
        return config


def launch(
    settings: dict[str, Any], folder: Path, numbers: Sequence[int], task: Callable[[int], None]
) -> None:
    """Have the launcher with these `settings` call `task` for each of the `numbers`."""
    plugins = load_plugins()
    silent = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null"]
    overrides = [*silent, "hydra.job.chdir=false", "hydra.job.name=rlcli", "+number=0"]
    config = make_loader().load_configuration(None, overrides, RunMode.MULTIRUN)
    OmegaConf.set_struct(config, False)
    config.hydra.launcher = settings
    config.hydra.sweep.dir, config.hydra.sweep.subdir = str(folder).replace("${", r"\${"), ""
    launcher = plugins.instantiate_launcher(
        hydra_context=HydraContext(_Numbering(ConfigSearchPathImpl()), Callbacks()),
        task_function=lambda job_config: task(job_config.number),
        config=config,
    )
    for returned in launcher.launch([[str(number)] for number in numbers], initial_job_idx=0):
        _ = returned.return_value  # raises what the task raised
