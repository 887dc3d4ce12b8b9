"""Exported files, driven as the docs say by real envs, against `policy.act`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import rlcli
from rlcli import export
from rlcli.exports import check
from rlcli.exports.graph import PolicyGraph, to_onnx

ON = "steps=64 algo.rollout_steps=64 algo.hidden=[16] algo.init=torch"
OFF = "steps=40 algo.warmup_steps=32 algo.batch_size=4 algo.buffer_size=100 algo.hidden=[16]"


def pick(tree, name):
    for key in name.split(".")[1:]:
        tree = tree[int(key) if isinstance(tree, tuple) else key]
    return tree


def assert_plays_like_policy(run, exported, size):
    """Each row has an env and a policy of its own, so rows end episodes at different times."""
    session = onnxruntime.InferenceSession(exported["path"])
    inputs = {value["name"]: value for value in exported["inputs"]}
    envs, policies = [run.make_env() for _ in range(size)], [rlcli.load(run) for _ in range(size)]
    seen = [env.reset(seed=row) for row, env in enumerate(envs)]
    state = {
        name: np.zeros((size, *value["shape"][1:]), value["dtype"])
        for name, value in inputs.items()
        if name.startswith("state.")
    }
    for _ in range(12):
        feed = {
            name: np.array(
                [info[name] if name == "action_mask" else pick(obs, name) for obs, info in seen],
                inputs[name]["dtype"],
            )
            for name in inputs.keys() - state.keys()
        }
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, feed | state), strict=True))
        state = {name: outputs.pop(f"next_{name}").copy() for name in state}
        for row, (obs, info) in enumerate(seen):
            action = policies[row].act(obs, mask=info.get("action_mask"))
            for name, batch in outputs.items():
                expected = pick(action, name)
                assert (batch[row].shape, batch.dtype) == (expected.shape, expected.dtype)
                np.testing.assert_allclose(batch[row], expected, atol=1e-5, rtol=0)
            obs, _, terminated, truncated, info = envs[row].step(action)
            seen[row] = obs, info
            if terminated or truncated:
                seen[row] = envs[row].reset()
                policies[row].reset()
                for array in state.values():
                    array[row] = 0


NESTED = [f"observation.{name}" for name in ("inner.far", "inner.flags", "level", "lit", "short")]
CASES = {
    "normalised gaussian": (f"algo=ppo env=Pendulum env.normalize_obs=true {ON}", []),
    "squashed": (f"algo=sac env=Pendulum env.normalize_obs=true head.smoothing=0.5 {OFF}", []),
    "deterministic on stacked images": (
        f"algo=td3 env=results_parts:Pixels env.frame_stack=3 encoder.cnn_features=8 {OFF}",
        ["state.observation", "state.started"],
    ),
    "FrozenLake": (f"algo=iqn env=FrozenLake-v1 head.dueling=true {OFF}", []),
    "masked quantile with memory": (
        f"algo=iqn env=results_parts:Masked encoder=gru algo.sequence_length=2 {OFF}",
        ["action_mask", "state.q"],
    ),
    "masked categorical with memory": (
        f"algo=a2c env=results_parts:Masked encoder=lstm {ON}",
        ["action_mask", "state.actor"],
    ),
}


@pytest.mark.parametrize(("settings", "more_inputs"), CASES.values(), ids=CASES)
@pytest.mark.slow(unless="squashed|masked categorical.*")
def test_file_acts_as_the_policy_does(train, settings, more_inputs):
    run = train(settings)
    exported = export(run)
    assert [value["name"] for value in exported["inputs"]] == ["observation", *more_inputs]
    assert exported["outputs"][0]["name"] == "action"
    assert not any("critic" in w.name for w in onnx.load(exported["path"]).graph.initializer)
    assert all(v["shape"][0] == "batch" for v in exported["inputs"] + exported["outputs"])
    for size in 1, 7:
        assert_plays_like_policy(run, exported, size)


@pytest.mark.parametrize(
    ("env", "inputs"),
    [
        ("Blackjack-v1", ["observation.0", "observation.1", "observation.2"]),
        (
            "results_parts:Nested env.frame_stack=2 env.normalize_obs=true",
            [*NESTED, *(f"state.{name}" for name in [*NESTED, "started"])],
        ),
    ],
)
@pytest.mark.slow
def test_each_part_of_an_observation_is_an_input(train, env, inputs):
    run = train(f"algo=ppo {ON} env={env}")
    exported = export(run)
    assert [value["name"] for value in exported["inputs"]] == inputs
    for size in 1, 7:
        assert_plays_like_policy(run, exported, size)


def test_command_writes_one_file_with_only_what_acting_needs(train, cli):
    run = train(f"algo=sac env=Pendulum {OFF} algo.hidden=[128,128]")
    done = cli("export", run.path, "out=für später/a=b.onnx", "--json")
    assert done.stderr == ""
    (path,) = Path("für später").iterdir()
    assert json.loads(done.stdout)["inputs"] == [
        {"name": "observation", "dtype": "float32", "shape": ["batch", 3]}
    ]
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    about = {entry.key: entry.value for entry in model.metadata_props}
    assert about == {"algo": "sac", "env": "Pendulum-v1", "step": "40"}
    actor_bytes = 4 * (3 * 128 + 128 + 128 * 128 + 128 + 128 * 2 + 2)
    assert actor_bytes < path.stat().st_size < 1.1 * actor_bytes
    assert str(Path(rlcli.__file__).parent).encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("module", "message"),
    [("Counting", "does not act as the policy does"), ("Branching", "cannot be written as ONNX")],
)
def test_failed_export_leaves_the_earlier_file(train, module, message):
    run = train(f"algo=ppo env=Pendulum {ON} algo.activation=results_parts.{module}")
    Path("policy.onnx").write_text("earlier")
    before = sorted(Path().iterdir())
    with pytest.raises(rlcli.RunError, match=message):
        export(run, out="policy.onnx")
    assert Path("policy.onnx").read_text() == "earlier"
    assert sorted(Path().iterdir()) == before


def test_check_notices_other_choices(train):
    ours, other = (rlcli.load(train(f"env=results_parts:Masked {ON}", seed=s)) for s in (0, 1))
    session = onnxruntime.InferenceSession(to_onnx(PolicyGraph(ours.agent), {}))
    assert check.compare(session, ours.agent) == (128, 0, 0)
    with pytest.raises(rlcli.RunError, match="of 128 choices differ"):
        check.compare(session, other.agent)


def test_refusals(train, monkeypatch):
    run = train(f"env=CartPole {ON}")
    for out in run.path / "config.yaml", run.path:
        with pytest.raises(rlcli.UsageError, match=r"ends in \.onnx"):
            export(run, out=out)
    with pytest.raises(rlcli.UsageError, match="no checkpoint 5"):
        export(run, checkpoint=5)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(rlcli.UsageError, match="onnx extra"):
        export(run)
