"""Dividing one machine's cores and GPUs among the jobs that run side by side."""

import os
from dataclasses import dataclass

from rlcli import machine


@dataclass(frozen=True)
class Needs:
    """The most that any job asks for."""

    threads: int = 1
    gpus: int = 0  # those on this machine, if a job will take whichever it is given

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(max(self.threads, other.threads), max(self.gpus, other.gpus))


@dataclass(frozen=True)
class Allocation:
    slots: int  # jobs at once
    cores: int  # for each of them
    gpus: int  # that are dealt out among them
    visible: str | None  # the command's own CUDA_VISIBLE_DEVICES

    @classmethod
    def of(cls, needs: Needs, jobs: int, wanted: int | None = None) -> "Allocation":
        """Unless a number is `wanted`, as many jobs as have a core each, and a GPU if need be."""
        cores = machine.cores()
        slots = max(1, min(jobs, wanted or min(cores // needs.threads, needs.gpus or cores)))
        return cls(slots, max(1, cores // slots), needs.gpus, os.getenv("CUDA_VISIBLE_DEVICES"))

    def environment(self, slot: int, device: object) -> dict[str, str | None]:
        """The variables that keep a job with this `device` setting to its cores and its GPU."""
        visible = self.visible  # always set, since submitit's local executor hides all GPUs
        if self.gpus and device in ("auto", "cuda"):
            visible = str((visible.split(",") if visible else range(self.gpus))[slot % self.gpus])
        return {"OMP_NUM_THREADS": str(self.cores), "CUDA_VISIBLE_DEVICES": visible}
