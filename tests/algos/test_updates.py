"""Single updates of each algorithm, against plain rewrites of their papers' equations."""

import math
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from learning_envs import plan_for
from torch import distributions, nn, tensor
from torch.testing import assert_close

import rlcli
from rlcli.buffers.rollout import Minibatch
from rlcli.buffers.sequences import Features
from rlcli.heads import Q

ROWS, LR = 16, 0.1
PLAIN = f"algo.optimizer=sgd algo.lr={LR} algo.hidden=[8]"  # so a step shows the gradient itself


def dense_layers(module):
    return [deepcopy(layer) for layer in module.modules() if isinstance(layer, nn.Linear)]


def tower(module, activation=nn.ReLU):
    hidden, output = dense_layers(module)
    return nn.Sequential(hidden, activation(), output)


def q_values(weights, obs, action):
    w1, b1, w2, b2 = weights
    x = torch.cat([obs, action], 1)
    return [((x @ w1[i] + b1[i]).relu() @ w2[i] + b2[i])[:, 0] for i in range(len(w1))]


def lowest(values):
    return torch.stack(values).min(0).values


def weights_of(module):
    return [p.detach().clone().requires_grad_() for p in module.parameters()]


def stepped(weights, loss):
    weights = list(weights)
    gradients = torch.autograd.grad(loss, weights, retain_graph=True)
    return [w - LR * gradient for w, gradient in zip(weights, gradients, strict=True)]


def blend(old, new, tau):
    return [(1 - tau) * a + tau * b for a, b in zip(old, new, strict=True)]


def assert_weights(module, expected):
    assert_close(list(module.parameters()), expected)


def shaken(module):
    """A target that differs from its network shows which of the two an equation reads."""
    for parameter in module.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return module


def transitions():
    obs, next_obs = torch.randn(2, ROWS, 3)
    batch = SimpleNamespace(
        obs={"observation": obs[:, None]},
        next_obs={"observation": next_obs[:, None]},
        action=torch.rand(ROWS, 1) * 2 - 1,
        weight=torch.rand(ROWS),
        reward=torch.randn(ROWS),
        discount=0.9 * (torch.rand(ROWS) < 0.7),
    )
    return obs, next_obs, batch


def with_noise(update, batch):
    """Run the update, and return its metrics and the noise that it drew."""
    torch.manual_seed(1)
    metrics = update(batch)
    torch.manual_seed(1)
    return metrics, torch.randn(ROWS, 1)


def fitted_critics(critics, obs, batch, next_value):
    target = (batch.reward + batch.discount * next_value).detach()
    errors = [q - target for q in q_values(critics, obs, batch.action)]
    loss = sum((batch.weight * error**2).mean() / 2 for error in errors) / len(errors)
    return stepped(critics, loss), sum(error.abs() for error in errors) / len(errors)


def squashed(actor, obs, noise):
    mean, log_std = actor(obs).chunk(2, 1)
    raw = mean + log_std.exp() * noise
    log_prob = distributions.Normal(mean, log_std.exp()).log_prob(raw)
    return raw.tanh(), (log_prob + 2 * raw.cosh().log())[:, 0]


@pytest.mark.parametrize("learned", [True, False])
def test_sac(learned):
    settings = f"algo.tau=0.25 algo.temperature=0.3 algo.learn_temperature={learned}"
    agent = plan_for(f"algo=sac env=Pendulum {PLAIN} {settings}").agent
    actor, critics = tower(agent.actor), weights_of(agent.critics)
    targets, (obs, next_obs, batch) = weights_of(shaken(agent.target_critics)), transitions()

    metrics, noise = with_noise(agent.update_critics, batch)
    action, log_prob = squashed(actor, next_obs, noise)
    soft_value = lowest(q_values(targets, next_obs, action)) - 0.3 * log_prob
    critics, errors = fitted_critics(critics, obs, batch, soft_value)
    assert_close(metrics["errors"], errors)

    action, log_prob = squashed(actor, obs, with_noise(agent.update_actor, batch)[1])
    loss = (0.3 * log_prob - lowest(q_values(critics, obs, action))).mean()
    assert_weights(agent.actor, stepped(actor.parameters(), loss))
    assert_weights(agent.critics, critics)
    assert_weights(agent.target_critics, blend(targets, critics, 0.25))
    surplus = -log_prob.mean().item() - -1  # of entropy, over its target of minus one dimension
    assert agent.temperature() == pytest.approx(0.3 * math.exp(-LR * surplus * learned))


@pytest.mark.parametrize(
    ("algo", "count", "std", "delay"),
    [("td3 algo.target_noise=0.6", 2, 0.6, 2), ("ddpg", 1, 0, 1)],
)
def test_td3_and_ddpg(algo, count, std, delay):
    agent = plan_for(f"algo={algo} env=Pendulum {PLAIN} algo.tau=0.25 head.loss_weight=3").agent
    actor, critics = tower(agent.actor), weights_of(agent.critics)
    target_actor = tower(shaken(agent.target_actor))
    targets, (obs, next_obs, batch) = weights_of(shaken(agent.target_critics)), transitions()
    assert len(critics[0]) == count
    assert [update.every for update in agent.updates()] == [1, delay]

    noise = (std * with_noise(agent.update_critics, batch)[1]).clamp(-0.5, 0.5)
    action = (target_actor(next_obs).tanh() + noise).clamp(-1, 1)
    critics, _ = fitted_critics(critics, obs, batch, lowest(q_values(targets, next_obs, action)))
    assert_weights(agent.target_critics, targets)

    agent.update_actor(batch)
    moved = stepped(actor.parameters(), -3 * q_values(critics, obs, actor(obs).tanh())[0].mean())
    assert_weights(agent.actor, moved)
    assert_weights(agent.critics, critics)
    assert_weights(agent.target_actor, blend(target_actor.parameters(), moved, 0.25))
    assert_weights(agent.target_critics, blend(targets, critics, 0.25))


@pytest.mark.parametrize(
    "settings",
    [
        "algo.optimizer=sgd algo.optimizer_options.weight_decay=5 algo.max_grad_norm=1e-9",
        "algo.optimizer=adamw",  # which decays by default
        "algo.optimizer=nadam algo.optimizer_options.weight_decay=5 algo.max_grad_norm=1e-9",
    ],
)
def test_sacs_temperature_has_neither_weight_decay_nor_a_gradient_clip(settings):
    agent = plan_for(f"algo=sac env=Pendulum {PLAIN} algo.temperature=0.3 {settings}").agent
    log_temperature = nn.Parameter(tensor(0.3).log())
    plain = {"sgd": torch.optim.SGD, "adamw": torch.optim.Adam, "nadam": torch.optim.NAdam}
    optimizer = plain[agent.settings.optimizer]([log_temperature], lr=LR)
    log_temperature.grad = agent.update_actor(transitions()[2])["train/entropy"].detach() + 1
    optimizer.step()
    assert_close(agent.temperature.log, log_temperature)


def test_tqc():
    settings = "algo.quantiles=3 algo.dropped_quantiles=1 algo.temperature=0.3 algo.tau=0.25"
    agent = plan_for(f"algo=tqc env=Pendulum {PLAIN} {settings}").agent
    actor, critics = tower(agent.actor), weights_of(agent.critics)
    targets, (obs, next_obs, batch) = weights_of(shaken(agent.target_critics)), transitions()

    def quantiles(weights, obs, action):
        w1, b1, w2, b2 = weights
        return [
            (torch.cat([obs, action], 1) @ w1[i] + b1[i]).relu() @ w2[i] + b2[i] for i in (0, 1)
        ]

    action, log_prob = squashed(actor, next_obs, with_noise(agent.update_critics, batch)[1])
    atoms = torch.cat(quantiles(targets, next_obs, action), 1).topk(4, largest=False).values
    atoms = batch.reward[:, None] + batch.discount[:, None] * (atoms - 0.3 * log_prob[:, None])
    terms = [
        (tau - (atom < q).float()).abs() * nn.functional.huber_loss(q, atom, reduction="none")
        for own in quantiles(critics, obs, batch.action)
        for q, tau in zip(own.T, [1 / 6, 3 / 6, 5 / 6], strict=True)
        for atom in atoms.detach().T
    ]
    critics = stepped(critics, (batch.weight * torch.stack(terms)).mean())
    assert_weights(agent.critics, critics)
    assert_weights(agent.target_critics, blend(targets, critics, 0.25))

    action, log_prob = squashed(actor, obs, with_noise(agent.update_actor, batch)[1])
    loss = 0.3 * log_prob.mean() - torch.stack(quantiles(critics, obs, action)).mean()
    assert_weights(agent.actor, stepped(actor.parameters(), loss))


def constant(layer, values):
    """Make `layer` give `values` whatever its input."""
    layer.weight.data.zero_()
    layer.bias.data.copy_(tensor(values).view_as(layer.bias))


def test_tqc_on_a_worked_example():
    settings = "algo.hidden=[] algo.quantiles=2 algo.dropped_quantiles=1 algo.temperature=1e-30"
    agent = plan_for(f"algo=tqc env=Pendulum {settings}").agent
    constant(agent.critics.head.output, [[1.0, 1], [1, 1]])
    constant(agent.target_critics.network.head.output, [[-1.0, 9], [4, 8]])
    batch = transitions()[2]
    batch.reward, batch.discount, batch.weight = tensor(1.0), tensor(0.5), tensor(1.0)
    # The lowest two atoms are -1 and 4, so the targets are 0.5 and 3, and the errors -0.5 and 2.
    # Their Huber losses are 0.125 and 1.5, and fractions 1/4 and 3/4 weigh each by 1/2 on average.
    assert agent.update_critics(batch)["loss/critic"].item() == pytest.approx((0.125 + 1.5) / 4)


@pytest.mark.parametrize(
    ("settings", "mask", "target"),
    [
        ("algo.double=false", None, 1 + 0.5 * 6),
        ("algo.double=false", [True, False], 1 + 0.5 * 2),
        ("algo.double=true", None, 1 + 0.5 * 2),  # the online network prefers action 0
        ("algo.double=true", [False, True], 1 + 0.5 * 6),
    ],
)
def test_dqn_on_a_worked_example(settings, mask, target):
    """The online values are 1.5 and 1, and the target network's 2 and 6. Action 0 paid 1."""
    agent = plan_for(f"algo=dqn env=CartPole {PLAIN} algo.hidden=[] algo.tau=0.25 {settings}").agent
    online, frozen = agent.online.head.output, agent.target.network.head.output
    constant(online, [1.5, 1])
    constant(frozen, [2.0, 6])
    obs = {"observation": torch.zeros(1, 1, 4)}
    batch = SimpleNamespace(
        obs=obs,
        per_sample=lambda errors: errors,
        next_obs=obs if mask is None else obs | {"action_mask": tensor([[mask]])},
        action=tensor([0]),
        reward=tensor([1.0]),
        discount=tensor([0.5]),
        weight=tensor([0.8]),
    )
    error = target - 1.5  # 0.5 is within the Huber loss's square, and 2.5 on its line
    metrics = agent.update(batch)
    assert metrics["errors"].item() == error
    assert metrics["loss/q"].item() == pytest.approx(0.8 * {0.5: 0.125, 2.5: 2}[error])
    moved = 1.5 + LR * 0.8 * min(error, 1)
    assert online.bias.tolist() == pytest.approx([moved, 1])
    assert frozen.bias.tolist() == pytest.approx([0.75 * 2 + 0.25 * moved, 0.75 * 6 + 0.25])


def test_a_dueling_q_head_adds_centred_advantages_to_the_state_value():
    head = Q(4, choices=[3], dueling=True)
    constant(head.output, [10.0, 1, 2, 6])
    assert head(torch.ones(1, 4)).tolist() == [[8, 9, 13]]


@pytest.mark.parametrize("squash", [True, False])
def test_replay_gets_the_kind_of_action_that_the_critics_are_asked_about(squash):
    agent = plan_for(f"algo=sac env=Pendulum {PLAIN} head.squash={squash}").agent
    agent.warming_up.set(0)
    _, stored, _ = agent.explore({"observation": torch.zeros(100, 1, 3)}, {})
    assert (stored["action"].abs().max() <= 1) == squash


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize("per_action", [False, True])
def test_ppo_and_a2c(algo, per_action):
    settings = "algo.max_grad_norm=null algo.entropy_weight=0.3 head.gain=2"
    settings += " algo.critic_outputs=per_action" * per_action
    agent = plan_for(f"algo={algo} env=CartPole {PLAIN} {settings}").agent
    actor, critic = tower(agent.actor, nn.Tanh), tower(agent.critic, nn.Tanh)
    obs, action = torch.randn(ROWS, 4), torch.randint(2, (ROWS, 1))
    old_log_prob, (old_value, advantage, target) = -torch.rand(ROWS), torch.randn(3, ROWS)
    columns = action, old_log_prob, old_value, advantage, target, torch.ones(ROWS) / ROWS
    observed = {"observation": obs[:, None]}

    policy, values = distributions.Categorical(logits=actor(obs)), critic(obs)
    state_value = (policy.probs * values).sum(1) if per_action else values[:, 0]
    assert_close(agent.value(observed, {}), state_value)

    metrics = agent.update(Minibatch(observed, {}, None, *columns))
    log_prob = policy.log_prob(action[:, 0])
    gain = log_prob * advantage
    if algo == "ppo":
        ratio = (log_prob - old_log_prob).exp()
        advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
        gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        assert_close(metrics["train/approx_kl"], (ratio - 1 - ratio.log()).mean())
        assert_close(metrics["train/clip_fraction"], ((ratio - 1).abs() > 0.2).float().mean())
    value = (values.gather(1, action) if per_action else values)[:, 0]
    assert_weights(
        agent.actor, stepped(actor.parameters(), -(gain + 0.3 * policy.entropy()).mean())
    )
    assert_weights(agent.critic, stepped(critic.parameters(), ((value - target) ** 2).mean() / 2))


class Table(nn.Module):
    """A quantile head whose features are its answer: each action's value, then its std."""

    def __init__(self, head):
        super().__init__()
        self.masked = head.masked

    def forward(self, features, fractions):
        if isinstance(fractions, int):
            fractions = tensor([[0.25, 0.75]])
        value, std = features[..., None].chunk(2, 1)
        return SimpleNamespace(values=value + std * (fractions[:, None] - 0.5))


def iqn_targets(settings, mask=None):
    """Action 0 paid 1. Next, the target network sees quantiles [2, 2] and [0, 6]."""
    agent = plan_for(f"algo=iqn env=CartPole algo.hidden=[] {settings}").agent
    agent.online.head = agent.target.network.head = Table(agent.online.head)
    batch = SimpleNamespace(
        obs={},
        next_obs={} if mask is None else {"action_mask": tensor([[mask]])},
        action=tensor([0]),
        reward=tensor([1.0]),
        discount=tensor([0.5]),
    )
    online = Features(None, next=lambda: tensor([[9.0, 8, 0, 0]]))
    target = Features(
        now=lambda: tensor([[0.0, 0.25, 0, 0]]), next=lambda: tensor([[2.0, 3, 0, 12]])
    )
    return agent.targets(batch, online, target)[0].tolist()


@pytest.mark.parametrize(
    ("settings", "mask", "next_quantiles"),
    [
        ("", None, [0, 6]),
        ("", [True, False], [2, 2]),
        ("algo.double=true", None, [2, 2]),
        ("algo.double=true", [False, True], [0, 6]),
        ("algo.cvar=0.25", None, [2, 2]),
    ],
)
def test_iqn_targets_follow_the_chosen_next_action(settings, mask, next_quantiles):
    assert iqn_targets(settings, mask) == [1 + 0.5 * value for value in next_quantiles]


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_munchausen_targets(temperature):
    # Now the values are 0 and 0.25, so pi(0) = 1 / (1 + exp(0.25 / t)); next they are 2 and 3.
    bonus = 0.9 * max(-1, -temperature * math.log(1 + math.exp(0.25 / temperature)))
    p = 1 / (1 + math.exp(1 / temperature))
    entropy = -p * math.log(p) - (1 - p) * math.log(1 - p)
    soft = [p * 2 + (1 - p) * quantile + temperature * entropy for quantile in (0, 6)]
    settings = f"algo.munchausen=0.9 algo.munchausen_temperature={temperature}"
    assert iqn_targets(settings) == pytest.approx([1 + bonus + 0.5 * value for value in soft])
    assert iqn_targets(settings, [True, False]) == pytest.approx([1 + bonus + 0.5 * 2] * 2)


@pytest.mark.parametrize("width", [8, 256])
def test_each_critic_has_weights_of_its_own(train, width):
    run = train(f"algo=sac env=Pendulum steps=1 algo.critics=3 algo.hidden=[{width}]")
    critics = rlcli.load(run).agent.critics
    values = critics(torch.ones(5, 3), torch.ones(5, 1))
    assert values.shape == (3, 5)
    assert len(values[:, 0].unique()) == 3
    assert sum(p.numel() for p in critics.parameters()) == 3 * (5 * width + width + 1)
