"""Which of Hydra's launchers runs a sweep, as plain data that the sweep's folder can keep."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rlcli.errors import UsageError
from rlcli.settings import TARGET, Count, dotted
from rlcli.settings.checking import convert, reject_unknown

_BASIC = {TARGET: "hydra._internal.core_plugins.basic_launcher.BasicLauncher"}
# The extra that brings each launcher.
EXTRAS = {"joblib": "sweep", "submitit_local": "slurm", "submitit_slurm": "slurm", "ray": "ray"}


@dataclass(frozen=True)
class Launcher:
    chosen: dict[str, Any]  # its settings; empty for Hydra's basic launcher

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

    def jobs_at_once(self, cores: int) -> int | None:
        """How many jobs the user wants side by side on this machine, if they said."""
        if self.kind == "basic":
            return 1
        if self.kind == "local" and (each := self.settings["cpus_per_task"]) is not None:
            return max(1, cores // int(convert(each, Count, "hydra.launcher.cpus_per_task")))
        match convert(self.settings.get("n_jobs", -1), int, "hydra.launcher.n_jobs"):
            case 0:
                raise UsageError("hydra.launcher.n_jobs=0 would run nothing.")
            case -1:
                return None
            case count:
                return int(count if count > 0 else max(1, cores + 1 + count))

    def overridden(self, values: Mapping[str, Any]) -> "Launcher":
        """`values` holds dotted keys that start with hydra.launcher."""
        whole = {"hydra": {"launcher": self.chosen}}
        closed = [k for k in values if not re.search(r"\.(ray|additional_parameters)\.", k)]
        reject_unknown(closed, dotted.flatten(whole), "")
        return Launcher(dotted.updated(whole, values)["hydra"]["launcher"])
