"""Dividing one machine's cores and GPUs among the jobs that run side by side."""

import os
from dataclasses import dataclass

from rlcli import machine


@dataclass(frozen=True)
class Needs:
    threads: int = 1  # that a job insists on
    cards: int = 0  # the GPUs here, if a job will take whichever it is given

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(max(self.threads, other.threads), max(self.cards, other.cards))


@dataclass(frozen=True)
class Shares:
    slots: int  # jobs at once
    cores: int  # for each of them
    cards: tuple[str, ...]  # as CUDA_VISIBLE_DEVICES names them

    @classmethod
    def of(cls, needs: Needs, jobs: int, wanted: int | None = None) -> "Shares":
        """Unless a number is `wanted`, as many jobs as have a core each, and a GPU if need be."""
        cores = machine.cores()
        fitting = min(cores // needs.threads, needs.cards or cores)
        slots = max(1, min(jobs, wanted or fitting))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else [str(n) for n in range(needs.cards)]
        return cls(slots, max(1, cores // slots), tuple(names[: needs.cards]))

    def environment(self, slot: int, device: object) -> dict[str, str]:
        """The variables that keep a job with this `device` setting to its share."""
        variables = {"OMP_NUM_THREADS": str(self.cores)}
        if self.cards:
            own = [self.cards[slot % len(self.cards)]] if device in ("auto", "cuda") else self.cards
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        return variables
