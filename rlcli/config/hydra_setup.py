"""Hydra's config loader, set up on rlcli's configs. Every private Hydra name stays in this file."""

from collections.abc import Sequence
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins import basic_launcher, basic_sweeper  # noqa: F401 (register configs)
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.importlib_resources_config_source import (
    ImportlibResourcesConfigSource,
)
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult
from yaml import YAMLError

from rlcli.errors import UsageError

__all__ = ["CONFIGS", "Hydra", "get_args_parser", "load_plugins", "make_loader"]

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, and beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _FileSource(FileConfigSource):
    """Names the file that cannot be read, and sees a `# @package` line behind a byte order mark."""

    @staticmethod
    def _get_header_dict(config_text: str) -> dict[str, str | None]:
        return FileConfigSource._get_header_dict(config_text.removeprefix("\ufeff"))

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            return super().load_config(config_path)
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
        except (YAMLError, OSError, ValueError) as error:
            raise UsageError(
                f"{path} is not a valid config: {' '.join(str(error).split())}"
            ) from None


def _register_sources() -> None:
    for source in _FileSource, ImportlibResourcesConfigSource, StructuredConfigSource:
        SourcesRegistry.instance().types[source.scheme()] = source


def load_plugins() -> Plugins:
    """Import the installed launchers, which makes their configs known."""
    SourcesRegistry.instance().types.clear()  # Hydra registers its own, and refuses a second
    plugins = Plugins.instance()
    _register_sources()
    return plugins


def make_loader(config_dirs: Sequence[str | Path] = ()) -> ConfigLoader:
    """Hydra's own entry points import every installed plugin first, which can take seconds."""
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
