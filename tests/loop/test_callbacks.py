"""What callbacks see of evaluations, of the run, and of its end."""

from pathlib import Path

import numpy as np
import pytest
from run_tools import assert_twins, curves, read_json, small

import rlcli

RUN = small("ppo", "eval.every=36 eval.episodes=2")


class Listener:
    """Not callable. It counts evaluations, and can fail at one step or at the end."""

    def __init__(self, fails_at=None):
        self.fails_at, self.count, self.evaluations, self.ends = fails_at, 0, [], []

    def on_eval(self, event):
        if event.step == self.fails_at:
            raise ZeroDivisionError
        assert (event.path / "checkpoints/best").exists()
        self.evaluations.append(event)
        self.count += 1
        return {"own/count": self.count}

    def on_end(self, event):
        if self.fails_at == "end":
            raise ZeroDivisionError
        assert event.result == read_json(event.path)
        self.ends.append(event)

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_callbacks_see_each_evaluation_and_the_end():
    listener, logs = Listener(), []
    run = rlcli.train(RUN, callbacks=[listener, logs.append])
    seen = [(event.step, event.metrics["eval/return"]) for event in listener.evaluations]
    assert np.array(seen) == pytest.approx(np.array(curves(run)["eval/return"]))
    assert curves(run)["own/count"] == [(36, 1), (72, 2), (96, 3)]
    (end,) = listener.ends
    assert (end.result, end.config, end.path) == (run.result, run.config, run.path.absolute())
    assert np.mean([x.total_reward for x in end.episodes]) == run.result["return_mean"]
    # A plain function is called only at logs.
    last = [(event.step, event.last_eval.get("step")) for event in logs]
    assert last == [(20, None), (40, 36), (60, 36), (80, 72), (96, 72)]
    assert logs[-1].last_eval["eval/return"] == seen[1][1]


@pytest.mark.parametrize(("step", "ended_by"), [(72, "callback"), (96, "steps")])
def test_an_evaluation_can_end_the_run(step, ended_by):
    class Stopper:
        def on_eval(self, event):
            if event.step == step:
                event.stop()

    result = rlcli.train(RUN, callbacks=[Stopper()]).result
    assert (result["steps"], result["ended_by"]) == (step, ended_by)


@pytest.mark.parametrize("fails_at", [72, 96, "end"])
def test_a_resume_makes_up_for_a_failed_call(fails_at):
    with pytest.raises(ZeroDivisionError):
        rlcli.train(RUN, out="run", callbacks=[Listener(fails_at)])
    assert not Path("run/result.json").exists()
    listener = Listener()
    rlcli.resume("run", callbacks=[listener])
    assert [event.step for event in listener.evaluations] == [72, 96][fails_at != 72 :]
    assert len(listener.ends) == 1
    assert_twins("run", rlcli.train(RUN, callbacks=[Listener()]))


def test_a_callback_cannot_change_the_run_through_its_event_or_its_draws():
    class Meddler:
        def on_eval(self, event):
            event.policy.act(np.zeros(2), deterministic=False)
            event.config["algo"].clear()
            event.metrics.clear()

    meddled, plain = rlcli.train(RUN, callbacks=[Meddler()]), rlcli.train(RUN)
    assert_twins(meddled, plain)
    assert meddled.config == plain.config


def test_a_named_callback_needs_only_its_methods():
    Path("hooks.py").write_text(
        "class Good:\n    def on_end(self, event): (event.path / 'ended').touch()\n"
        "class Bad:\n    def on_eval(self): pass\n"
    )
    assert (rlcli.train(RUN, "callbacks=[hooks.Good]").path / "ended").exists()
    with pytest.raises(rlcli.UsageError, match="cannot be called with one argument"):
        rlcli.train(RUN, "callbacks=[hooks.Bad]")
