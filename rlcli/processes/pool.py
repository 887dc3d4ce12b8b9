"""Workers side by side on this machine, each driven by a thread and kept to its share."""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from rlcli.processes.shares import Shares
from rlcli.processes.worker import Crew, wind_down

Call = Callable[..., Any]  # `Worker.call`, within one share


class Pool:
    def __init__(self, shares: Shares, device: object) -> None:
        self._signum = 0
        self._crew = Crew(lambda: self._signum)
        for slot in range(shares.slots):
            self._crew[slot].keep_to(shares.environment(slot, device))

    def repeat(self, step: Callable[[Call], bool]) -> None:
        """Call `step` for each worker until it returns False. On a signal, save and raise."""

        def drive(call: Call) -> None:
            while not self._signum and step(call):
                pass

        threads = ThreadPoolExecutor(len(self._crew))
        futures = [threads.submit(drive, worker.call) for worker in self._crew.values()]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            wind_down(self._order, lambda: all(future.done() for future in futures))
            raise
        finally:
            threads.shutdown(wait=False)

    def _order(self, signum: int) -> None:
        self._signum = signum

    def close(self) -> None:
        self._crew.close()
