"""Announcing each job's end as it shows in the sweep's folder, which works across machines."""

from collections.abc import Iterable

from rlcli.console import say
from rlcli.formatting import figure
from rlcli.store.folder import FAILURE
from rlcli.store.sweep import StoredSweep, SweepFolder


class Watch:
    def __init__(self, folder: SweepFolder, sweep: StoredSweep, numbers: Iterable[int]) -> None:
        self._folder, self._jobs = folder, sweep.jobs
        self._before = {number: folder.outcome(number) for number in numbers}
        self._shown: set[str] = set()

    def report(self) -> None:
        for number, before in list(self._before.items()):
            state, _ = outcome = self._folder.outcome(number)
            if state == "unfinished" or outcome == before:
                continue
            del self._before[number]
            run, name = self._folder.run(number), self._jobs[number].tag(number)
            count = f"{len(self._jobs) - len(self._before):,} of {len(self._jobs):,} ended"
            if state == "finished" and (result := run.read_result()):
                say(f"{name} Finished with return {figure(result['return_mean'])} ({count}).")
            else:
                why = self._once(run.read_failure())
                say(f"{name} Failed ({count}); see {run.path / FAILURE}\n{why}")

    def _once(self, failure: str) -> str:
        """The whole traceback the first time, and its last line when another job repeats it."""
        is_repeat = failure in self._shown
        self._shown.add(failure)
        return failure.rpartition("\n")[2] if is_repeat else failure
