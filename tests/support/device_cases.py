"""Small runs that between them use every part of a step, for the tests of devices."""

import pytest

from rlcli.config.composer import Composer
from rlcli.run.setup import make_plan

OFF_POLICY = "algo.hidden=[16] algo.batch_size=16 algo.warmup_steps=30"
CASES = {
    "sac": f"algo=sac env=Pendulum {OFF_POLICY} head.smoothing=0.5 env.normalize_reward=true",
    "td3": f"algo=td3 env=Pendulum {OFF_POLICY} algo.n_step=2 env.frame_stack=2",
    "ddpg": f"algo=ddpg env=Pendulum {OFF_POLICY} algo.prioritized=true",
    "iqn": f"algo=iqn env=Taxi {OFF_POLICY} encoder=gru algo.sequence_length=2 algo.munchausen=0.9",
    "dqn": f"algo=dqn env=Taxi {OFF_POLICY} algo.prioritized=true",
    "tqc": f"algo=tqc env=Pendulum {OFF_POLICY}",
    "ppo": "algo=ppo env=Pendulum algo.rollout_steps=16 encoder=lstm env.normalize_obs=true",
    "a2c": "algo=a2c env=Taxi algo.critic_outputs=per_action",
}
each_algorithm = pytest.mark.parametrize("settings", CASES.values(), ids=CASES)


def plan_for(settings, device):
    return make_plan(Composer().job([*settings.split(), "preset=none", device]).config)
