"""What only a real GPU can show. `make gpu` runs these."""

import numpy as np
import pytest
import torch
from device_cases import each_algorithm, plan_for
from run_tools import assert_close_weights, recorded, same_weights, weights
from space_envs import BRIEF

import rlcli
from rlcli.engine.cuda import gpu
from rlcli.loop.stop import StopRequest
from rlcli.run.setup import set_up

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@each_algorithm
class TestOnAGPU:
    def test_fused_graphs_learn_as_eager_steps_do(self, train, capsys, settings):
        words = [*settings.split(), "preset=none", "steps=48", "eval.episodes=1", "device=cuda"]
        run = rlcli.train(words, compile=True)
        assert "Running" not in capsys.readouterr().err
        assert run.result["backend"] == "cuda-graph"
        assert_close_weights(run, train(*words))

    def test_a_run_moves_between_the_gpu_and_the_cpu(self, train, settings):
        run = train(settings, "steps=80 device=cuda")
        obs, _ = run.make_env().reset(seed=0)
        on_gpu, on_cpu = (rlcli.load(run, device=place).act(obs) for place in ("cuda", "cpu"))
        np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)
        for steps, device in (160, "cpu"), (240, "cuda"):
            run = rlcli.resume(run, steps=steps, device=device, quiet=True)
            assert (run.result["steps"], run.config["device"][:4]) == (steps, device)

    def test_a_full_gpu_learns_as_a_roomy_one(self, train, monkeypatch, settings):
        roomy = train(settings, "steps=48 device=cuda")
        monkeypatch.setattr(gpu, "free_memory", lambda device: 0)
        assert_close_weights(train(settings, "steps=48 device=cuda"), roomy)

    def test_the_loop_waits_only_at_the_end_of_a_step(self, monkeypatch, settings):
        def wait(device):
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.synchronize(device)
            torch.cuda.set_sync_debug_mode("error")

        with set_up(plan_for(settings, "device=cuda")) as setup:
            learner = setup.learner
            setup.source.reset(seed=0)
            monkeypatch.setattr(gpu, "wait", wait)
            try:
                for _ in range(100):
                    setup.source.step()
                    learner.add()
                    learner.learn(StopRequest())
            finally:
                torch.cuda.set_sync_debug_mode("default")
        assert learner.updates

    def test_a_run_resumes_exactly(self, train, settings):
        settings += " algo.priority_beta=1" * ("prioritized" in settings)  # or it follows `steps`
        whole, half = (train(settings, f"steps={n} device=cuda compile=true") for n in (160, 80))
        assert same_weights(weights(whole), weights(rlcli.resume(half, steps=160, quiet=True)))


@pytest.mark.parametrize(
    "words",
    [
        "algo=sac env=Pendulum algo.warmup_steps=50",
        "algo=iqn env=space_envs:Corner algo.warmup_steps=50 algo.image_shift=2",
        "algo=ppo env=space_envs:Corner algo.rollout_steps=32",
        "algo=td3 env=goal_envs:Trail algo.warmup_steps=50",
        "algo=sac env=rlcli/Pendulum-v1 env.num_envs=4 algo.warmup_steps=50",
        "algo=ppo env=Pendulum algo.rollout_steps=32 imitation.max_updates=9 demos=DEMOS",
        "algo=dqn env=CartPole algo.warmup_steps=50 imitation.max_updates=9 demos=DEMOS",
    ],
)
def test_the_general_presets_run_as_graphs(capsys, words):
    if "DEMOS" in words:
        words = words.replace("DEMOS", str(recorded("random", env=words.split()[1][4:])))
    common = "preset=general steps=96 eval.episodes=1 device=cuda compile=true"
    assert rlcli.train(f"{words} {common}".split()).result["backend"] == "cuda-graph"
    assert "Running" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "env"),
    [("ppo", "tensor_envs:Ladder"), ("dqn", "tensor_envs:Ladder"), ("sac", "rlcli/Pendulum-v1")],
)
def test_a_simulator_on_the_gpu_stays_there_and_resumes(train, algo, env):
    words = f"{BRIEF[algo]} env={env} env.wrappers=[tensor_envs.OnGpu] env.num_envs=4 device=cuda"
    words += " env.frame_stack=2 env.normalize_obs=true env.max_episode_steps=5" * (algo == "sac")
    with set_up(plan_for(words, "compile=false")) as setup:
        assert all(frames.is_cuda for frames in setup.source.transition.obs.values())
    whole, half = (
        train(words.replace("steps=16", f"steps={n}"), "compile=true") for n in (128, 64)
    )
    assert whole.result["backend"] == "cuda-graph"
    assert same_weights(weights(whole), weights(rlcli.resume(half, steps=128, quiet=True)))


@pytest.mark.parametrize("env", ["rlcli/CartPole-v1", "rlcli/Pendulum-v1"])
def test_a_tensor_env_stays_on_the_device(env):
    plan = plan_for(f"algo=ppo env={env} env.num_envs=64 algo.rollout_steps=16", "device=cuda")
    with set_up(plan) as setup:
        source, learner = setup.source, setup.learner
        learner.backend.accelerate()
        source.reset(seed=0)
        source.step()
        learner.add()
        learner.learn(StopRequest())
        assert learner.backend.name == "cuda-graph"
        assert learner.rollout.columns.arrays["observation"].is_cuda
        torch.cuda.set_sync_debug_mode("error")
        try:
            source._unroll()
        finally:
            torch.cuda.set_sync_debug_mode("default")
