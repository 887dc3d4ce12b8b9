"""Hydra's launchers: which one runs a sweep, as plain data for its folder, and calling it."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hydra.conf import HydraConf
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from rlcli import machine
from rlcli.errors import UsageError
from rlcli.settings import TARGET, Count, dotted
from rlcli.settings.checking import convert, reject_unknown

_BASIC = {TARGET: "hydra._internal.core_plugins.basic_launcher.BasicLauncher"}
# The extra that brings each launcher.
EXTRAS = {"joblib": "sweep", "submitit_local": "slurm", "submitit_slurm": "slurm", "ray": "ray"}
_JOBLIB = "hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher"


@dataclass(frozen=True)
class Launcher:
    chosen: dict[str, Any]  # its settings; empty for Hydra's basic launcher

    def __post_init__(self) -> None:
        self.jobs_at_once()  # refuses a wrong count

    @classmethod
    def of(cls, hydra: DictConfig) -> "Launcher":
        """Interpolations are kept, as they refer to the sweep's folder, which may move."""
        settings: Any = OmegaConf.to_container(hydra.launcher, enum_to_str=True)
        return cls({} if settings == _BASIC else settings)

    @property
    def settings(self) -> dict[str, Any]:
        return _BASIC | self.chosen

    @property
    def kind(self) -> str:
        """basic, joblib, local (submitit's), slurm, ray, or whatever another plugin is called."""
        return str(self.settings[TARGET]).rpartition(".")[2].removesuffix("Launcher").lower()

    @property
    def is_here(self) -> bool:
        """Whether jobs run on this machine. Elsewhere, a scheduler hands out cores and GPUs."""
        return self.kind in ("basic", "joblib", "local")

    @property
    def is_harmless(self) -> bool:
        """Whether its settings can name no code, shell command or folder, and so need no trust."""
        values = [value for key, value in self.chosen.items() if key != TARGET]
        is_plain = all(re.fullmatch(r"[\w*.-]*", str(value)) for value in values)
        return is_plain and self.settings[TARGET] == _JOBLIB and not self.chosen.get("temp_folder")

    def jobs_at_once(self) -> int | None:
        """How many jobs the user wants side by side on this machine, if they said."""
        if self.kind == "local" and (each := self.settings.get("cpus_per_task")) is not None:
            cores: int = convert(each, Count, "hydra.launcher.cpus_per_task")
            return max(1, machine.cores() // cores)
        n_jobs = self.settings.get("n_jobs", 1 if self.kind == "basic" else -1)
        count: int = convert(n_jobs, int, "hydra.launcher.n_jobs")
        if count == 0:
            raise UsageError("hydra.launcher.n_jobs=0 would run nothing.")
        if count < -1:  # as in joblib, -2 leaves one core free
            return max(1, machine.cores() + 1 + count)
        return None if count == -1 else count

    def overridden(self, values: Mapping[str, Any]) -> "Launcher":
        """`values` holds dotted keys that start with hydra.launcher."""
        whole = {"hydra": {"launcher": self.chosen}}
        closed = [k for k in values if not re.search(r"\.(ray|additional_parameters)\.", k)]
        reject_unknown(closed, dotted.flatten(whole), "")
        return Launcher(dotted.updated(whole, values)["hydra"]["launcher"])

    def launch(
        self, task: Callable[[int], None], numbers: Sequence[int], slots: int, folder: Path
    ) -> None:
        """Have the launcher call `task` with each number, `slots` at a time if it is here."""
        config = OmegaConf.create({"hydra": HydraConf(output_subdir=None), "number": 0})
        hydra = config.hydra
        hydra.launcher = dotted.updated(self.settings, self._adjustments(slots))
        hydra.sweep.dir, hydra.sweep.subdir = str(folder).replace("${", r"\${"), ""
        hydra.job.name, hydra.job.chdir, hydra.overrides.task = "rlcli", False, []
        hydra.hydra_logging = hydra.job_logging = {"version": 1, "root": None}
        loader = SimpleNamespace(load_sweep_config=_numbered)
        context: Any = SimpleNamespace(config_loader=loader, callbacks=Callback())
        launcher = Plugins.instance().instantiate_launcher(
            context, lambda job: task(job.number), config
        )
        for returned in launcher.launch([[str(number)] for number in numbers], initial_job_idx=0):
            _ = returned.return_value  # raises what the task raised

    def _adjustments(self, slots: int) -> dict[str, Any]:
        """What replaces those of Hydra's defaults that do not suit training."""
        if self.kind == "joblib":  # which would bundle jobs if the first ones were quick
            return {"n_jobs": slots, "batch_size": 1}
        if self.kind == "local":  # which would restart a job each hour, and end it after four
            return {"timeout_min": 10**7} if self.settings["timeout_min"] == 60 else {}
        if self.kind == "ray":  # which refuses the size that Hydra fills in when it joins a cluster
            size = self.settings["ray"]["init"].get("object_store_memory")
            return {"ray.init.object_store_memory": size}
        return {}


def _numbered(config: DictConfig, overrides: list[str]) -> DictConfig:
    """What a launcher gets for a job's config. Jobs are composed already, so it holds a number."""
    config = copy.deepcopy(config)
    (config.number,) = map(int, overrides)
    return config
