"""`policy.save` writes a checkpoint that stands alone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from run_tools import contents, same_weights, small, weights

import rlcli

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_an_edited_policy_opens_everywhere_without_its_run():
    run = rlcli.train(small("a2c", "steps=8"))  # of the user's own env, so this needs trust
    policy = rlcli.load(run)
    policy.save("kept/policy")
    edited = {name: array + 1 for name, array in policy.get_weights().items()}
    policy.set_weights(edited)
    policy.save("kept/policy")
    shutil.rmtree(run.path)
    assert same_weights(rlcli.load("kept/policy").get_weights(), edited)
    assert rlcli.evaluate("kept/policy")["step"] == 8
    assert Path(rlcli.export("kept/policy", "policy.onnx")["path"]).exists()
    later = rlcli.train(small("a2c", "steps=4 algo.lr=1e-30 init_from=kept/policy"))
    assert same_weights(weights(later), edited)


def test_a_callback_saves_the_live_policy():
    words = small("a2c", "steps=60 checkpoint.every=20 checkpoint.keep=9")
    run = rlcli.train(words, callbacks=[lambda event: event.policy.save(f"at{event.step}")])
    assert same_weights(rlcli.load("at40").get_weights(), weights(run, 40))


def test_a_policy_of_format_1_is_saved_in_todays():
    old = rlcli.load(FIXTURES / "format-1/ddpg-wide")
    old.save("new")
    obs = old.spaces.observation.sample()
    assert np.array_equal(rlcli.load("new").value(obs), old.value(obs))


@pytest.mark.parametrize("path", ["run", "run/checkpoints/best", "run/config.yaml", "."])
def test_nothing_else_is_replaced(path):
    run = rlcli.train(small("a2c", "steps=4 out=run"))
    before = contents("run")
    with pytest.raises(rlcli.UsageError):
        rlcli.load(run).save(path)
    assert contents("run") == before
