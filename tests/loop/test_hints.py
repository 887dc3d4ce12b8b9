"""Hints: on a tiny env that shows each symptom, and on made-up curves for what takes longer."""

import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_tools import Command, assert_twins, read_json, same_weights, weights
from scipy.stats import ttest_ind

import rlcli
from rlcli.config.composer import Composer
from rlcli.loop import hints
from rlcli.loop.episodes import Episodes
from rlcli.loop.trend import Returns, Trend
from rlcli.run.train import check
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config

RUN = (
    "env=hint_envs:Match preset=none compile=false steps=6400 log.every=320 eval.every=0 "
    "eval.episodes=10 algo.hidden=[8] env.num_envs=32"
)
A2C = f"{RUN} algo=a2c algo.rollout_steps=2"
REPLAY = f"{RUN} algo.updates_per_step=0.02 algo.warmup_steps=320 algo.batch_size=32"
DISCRETE, BLIND = "env.kwargs.discrete=true", "env.kwargs.blind=true"
COLLAPSE = f"{A2C} {DISCRETE} {BLIND} algo.lr=0.5 algo.entropy_weight=0"


def notices(capsys):
    return re.findall(r"(?m)^Hint: (.*)", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("words", "name", "advice"),
    [
        (f"{A2C} env.kwargs.units=1e4", "input_scale", "env.normalize_obs=true"),
        (f"{A2C} env.kwargs.units=1e-4", "input_scale", "env.normalize_obs=true"),
        (f"{A2C} env.kwargs.pay=1e5", "return_scale", "env.normalize_reward=true"),
        (f"{A2C} env.kwargs.pay=1e-4", "return_scale", "env.normalize_reward=true"),
        (f"{A2C} algo.lr=1e-7", "no_progress", "preset=general or steps=32000"),
        (f"{A2C} {BLIND}", "poor_critic", "env.frame_stack=4"),
        (COLLAPSE, "collapsed_entropy", "algo.entropy_weight=0.01"),
        (f"{REPLAY} algo=sac env.kwargs.pay=0", "constant_reward", "head.smoothing=0.9"),
        (f"{REPLAY} algo=td3 {BLIND} algo.lr=0.3", "saturated_actions", "algo.lr=0.1"),
        (f"{REPLAY} algo=iqn {DISCRETE} algo.lr=3", "constant_actions", "algo.lr=1"),
        (f"{A2C} head.init_log_std=-1", "still_rising", "rlcli resume RUN steps=12800"),
    ],
)
def test_each_symptom_is_named_with_settings_that_the_run_takes(train, words, name, advice):
    found = train(words).result["hints"]
    assert advice in found[name]
    assert len(found) <= 3
    overrides = re.findall(r"[\w.]+=[\w.+-]*\w", " ".join(found.values()))
    check(Composer().job([*words.split(), *overrides]))


@pytest.mark.parametrize(
    "words",
    [
        f"{REPLAY} algo=td3 algo.lr=0.03",  # bang-bang control
        f"{A2C} {DISCRETE} algo.lr=0.05",  # no entropy left, and a constant return
        f"{A2C} algo.lr=0.03 env.kwargs.noise=3",
        f"{A2C} algo.lr=0.03 env.kwargs.units=1e4 env.kwargs.pay=1e5 preset=general",
        f"{A2C} {BLIND} env.kwargs.units=1e4 steps=1280",  # too short to tell
    ],
)
def test_a_healthy_run_is_quiet(words, capsys):
    assert rlcli.train(words.split()).result["hints"] == {}
    assert notices(capsys) == []


def test_a_run_from_a_solved_policy_is_quiet_unless_it_unlearns(train):
    solved = train(f"{A2C} {DISCRETE} algo.lr=0.05")
    assert train(f"{A2C} {DISCRETE}", init_from=str(solved.path)).result["hints"] == {}
    ruined = train(f"{A2C} {DISCRETE} algo.entropy_weight=100 algo.lr=0.02", init_from=solved.path)
    assert re.match(r"The return has fallen.*algo.lr=0.002", ruined.result["hints"]["no_progress"])


def test_the_command_says_a_hint_once_on_the_way_and_once_at_the_end():
    output = Command("train", *f"{A2C} env.kwargs.pay=0 out=run".split()).ends(0)
    assert output.count(f"Hint: {read_json('run')['hints']['constant_reward']}\n") == 2


def test_a_resumed_run_knows_what_it_saw_and_said(capsys):
    def interrupt(event):
        if event.step == 5120:
            raise ZeroDivisionError

    words = f"{COLLAPSE} seed=1 env.restore=replay".split()
    whole = rlcli.train(words)
    said = notices(capsys)
    assert len(said) > len(whole.result["hints"]) > 0
    with pytest.raises(ZeroDivisionError):
        rlcli.train(words, out="run", callbacks=[interrupt])
    before = notices(capsys)
    assert_twins(rlcli.resume("run"), whole)
    assert before
    assert before + notices(capsys) == said


def test_returns_from_before_an_edit_of_the_env_are_forgotten(train, monkeypatch):
    source = (
        "from hint_envs import Match\ndef make(): return Match(discrete=True, blind=True, pay={})"
    )
    Path("edited.py").write_text(source.format(0))
    words = f"{A2C} env=edited:make out=run".split()
    assert "Every episode has returned 0" in Command("train", *words).ends(0)
    Path("edited.py").write_text(source.format(100))
    assert "Hint" not in Command("resume", "run", "steps=6720").ends(0)


def test_watching_changes_nothing_that_is_learned(train, monkeypatch):
    words = f"{REPLAY} algo=sac steps=1280"
    watched = train(words)
    monkeypatch.setattr(hints.Advisor, "watch", lambda *_: None)
    assert same_weights(weights(watched), weights(train(words)))


@cache
def config_of(*words):
    return parse(Config, Composer().job(["algo=ppo", "env=CartPole", *words]).config)


@pytest.fixture
def play(monkeypatch, capsys):
    """Feeds an advisor rows of returns, a row a log. Gives its verdict and its notices."""
    probes = []
    # All that could be blamed, so that only the return keeps it quiet.
    worst = {"saturation": 1.0, "head/top_prob_mean": 1.0, "train/explained_variance": 0.0}
    monkeypatch.setattr(hints, "probe", lambda *_: probes.append(1) or worst)

    def play(rows, evaluations=None, ended_by="steps"):
        source, agent = SimpleNamespace(steps=0), SimpleNamespace()
        agent.settings = SimpleNamespace(lr=1e-3, gamma=0.99)
        agent.blueprint = SimpleNamespace(spaces=SimpleNamespace(frame_stack=1))
        learner = SimpleNamespace(source=source, agent=agent, num_envs=1, budget=1000 * len(rows))
        config = config_of("env.normalize_obs=true", "env.normalize_reward=true")
        advisor = hints.Advisor(config, learner, Trend(), [])
        for row in rows:
            learner.updates = source.steps = source.steps + 1000
            episodes = Episodes([])
            episodes.add(row, np.full(len(row), 100), np.zeros((len(row), 0)))
            advisor.watch(episodes, {})
        for returns in evaluations or [rows[-1]]:
            advisor.note_evaluation(list(returns))
        return set(advisor.conclude(ended_by)), notices(capsys)

    play.probes = probes
    return play


def curve(means, noise, seed=0, episodes=10):
    return np.random.default_rng(seed).normal(np.c_[means], noise, (len(means), episodes))


TIME = np.linspace(0, 1, 50)
HEALTHY = {
    "levels off": lambda seed: curve(1 - np.exp(-6 * TIME), 0.1, seed),
    "noisy": lambda seed: curve(np.minimum(2 * TIME, 1), 3, seed, episodes=100),
    "dips first": lambda seed: curve(np.interp(TIME, [0, 0.2, 0.5], [0, -1, 3]), 0.3, seed),
    "solved": lambda seed: curve(20 + 2000 * TIME, 30, seed).clip(9, 500),
    "at once": lambda seed: curve(1.0 * (TIME > 0), 0.1, seed, episodes=1),
    "sparse": lambda seed: curve(np.interp(TIME, [0.2, 0.5], [-4, 0]), 1, seed) > 0,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_curves_raise_few_alarms(play, name):
    outcomes = [play(HEALTHY[name](seed)) for seed in range(20)]
    assert [verdict for verdict, _ in outcomes if verdict] == []
    assert sum(bool(said) for _, said in outcomes) <= 1


def test_most_flat_curves_are_caught_whatever_their_units(play):
    flat = [curve(0 * TIME, 1, seed) for seed in range(20)]
    verdicts = [play(rows)[0] for rows in flat]
    assert sum("no_progress" in verdict for verdict in verdicts) >= 16
    for scale, shift in (1e-6, 0), (1e6, -1e9):
        assert [play(scale * rows + shift)[0] for rows in flat] == verdicts


def test_a_rise_is_named_only_if_more_steps_would_help(play):
    rows = curve(TIME, 0.05)
    assert play(rows)[0] == play(rows, ended_by="max_time")[0] == {"still_rising"}
    assert play(rows, ended_by="target_return")[0] == play(rows, ended_by="callback")[0] == set()
    assert play(rows, evaluations=[[rows.max()] * 10])[0] == set()  # it has reached the ceiling
    assert play(rows, evaluations=[[2, 3], [2, 3]])[0] == set()  # only exploration has faded


def test_a_hint_is_withdrawn_if_the_run_takes_off_after_all(play):
    verdict, said = play(curve(1.0 * (TIME > 0.7), 0))
    assert verdict == set()
    assert [text.split(",")[0] for text in said] == ["Every episode has returned 0"]


def test_a_good_evaluation_outweighs_flat_exploration(play):
    assert play(curve(0 * TIME, 1), evaluations=[[5, 6, 7]])[0] == set()


def test_long_runs_and_healthy_ones_are_probed_rarely(play):
    play(curve(np.zeros(2048), 0, episodes=1))
    assert len(play.probes) == 64 + 5 * 32  # and 32 more each time that its length doubles
    play.probes.clear()
    play(curve(1.0 * (TIME > 0), 0.1))
    assert len(play.probes) == 4


samples = st.lists(st.integers(-50, 50).map(float), min_size=2, max_size=20)


@given(samples, samples)
def test_pooled_returns_match_numpy(first, second):
    both, pooled = np.array(first + second), Returns.of(first) + Returns() + Returns.of(second)
    assert (pooled.mean, pooled.std) == pytest.approx((both.mean(), both.std(ddof=1)), abs=1e-9)
    assert (pooled.high, pooled.at_low) == (both.max(), np.sum(both == both.min()))


@given(st.integers(0, 1000))
def test_beats_is_welchs_t(seed):
    first, second = curve([1], 2, seed, 7)[0], curve([0], 1, seed + 1, 12)[0]
    t = ttest_ind(first, second, equal_var=False).statistic
    ours, theirs = Returns.of(list(first)), Returns.of(list(second))
    assert ours.beats(theirs, t - 1e-6)
    assert not ours.beats(theirs, t + 1e-6)
