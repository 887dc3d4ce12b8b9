"""The training loop."""

from typing import TYPE_CHECKING

from rlcli.loop.events import Events
from rlcli.loop.learner import Learner
from rlcli.loop.stop import SafeToStop

if TYPE_CHECKING:
    from rlcli.run.evaluation import Evaluation


def train(learner: Learner, events: Events) -> "Evaluation":
    """Train to the end and return the final evaluation. On a signal, save and raise."""
    with events.stop.listening():
        try:
            while True:
                learner.learn(events.stop)
                if events.fire():
                    break
                learner.collect()
            evaluation = events.finish()
        except SafeToStop:
            events.save()  # and `listening` raises the signal
    return evaluation
