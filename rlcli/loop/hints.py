"""Why a run is not learning, and what to try. docs/troubleshooting.md explains each hint.

Saturated actions, low entropy and an idle critic are all normal in a solved env, so they are
named only once the return has failed to improve.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import median

from rlcli.console import say
from rlcli.formatting import figure
from rlcli.loop.episodes import Episodes
from rlcli.loop.learner import Learner
from rlcli.loop.probe import probe
from rlcli.loop.trend import Returns, Trend, Window
from rlcli.settings.schema import Config

Hints = Iterator[tuple[str, str]]  # each a name and its text

_FEWEST_STEPS, _FEWEST_WINDOWS, _FEWEST_UPDATES = 3000, 3, 50
_START_EPISODES = 10
# Healthy runs can be flat at first, so one is judged from halfway, or once it has had this much.
_PATIENCE_STEPS, _PATIENCE_UPDATES = 1_000_000, 10_000
_MAX_CAUSES = 2


class Advisor:
    """Follows a run at each log. All its state is in `trend` and `told`, which checkpoints keep."""

    def __init__(self, config: Config, learner: Learner, trend: Trend, told: list[str]) -> None:
        self._config, self._learner, self._trend, self._told = config, learner, trend, told
        if not trend.windows:
            trend.began = learner.source.steps
        self._began_trained = bool(config.init_from or config.demos or trend.began)
        # The first episodes of many envs to end are the shortest, and so are not typical.
        self._start_episodes = max(_START_EPISODES, 2 * learner.num_envs)

    def watch(self, episodes: Episodes, metrics: Mapping[str, float]) -> None:
        """Record one log, and say each hint the first time that it holds."""
        trend, learner, step = self._trend, self._learner, self._learner.source.steps
        # Probes grow ever rarer, and stop while the return is far above where it started.
        is_well = trend.span > _FEWEST_STEPS and trend.windows[-1].returns.beats(trend.start, 4)
        if is_new := trend.needs_window():
            found = {} if is_well else probe(learner, metrics)
            trend.open_window(Window(step, learner.updates, found))
        returns, lengths, _ = episodes.columns()
        trend.add(step, returns, int(lengths.sum()), self._start_episodes)
        if is_new and step < learner.budget:
            is_long = step >= _PATIENCE_STEPS and learner.updates >= _PATIENCE_UPDATES
            is_due = not is_well and (is_long or 2 * step >= learner.budget)
            # Under one error, which is what a sparse reward's first success comes to.
            for name, text in self._faults(is_due and self._is_stalled(errors=0.9)):
                if name not in self._told:
                    self._told.append(name)
                    say(f"Hint: {text}")

    def note_evaluation(self, returns: Sequence[float]) -> None:
        self._trend.evaluations = [*self._trend.evaluations[-1:], Returns.of(returns)]

    def conclude(self, ended_by: str | None) -> dict[str, str]:
        """The hints that hold at the run's end, by name. RUN stands for its folder."""
        if ended_by == "target_return":
            return {}
        is_stalled = self._is_stalled(errors=2)
        hints = dict(self._faults(is_stalled))
        if ended_by in ("steps", "max_time") and not is_stalled and self._is_rising():
            before, last = (figure(self._trend.returns(x, x + 0.2).mean) for x in (0.6, 0.8))
            more = f" steps={2 * self._config.steps}" if ended_by == "steps" else ""
            hints["still_rising"] = (
                f"The return was still rising at the end, from {before} to {last}. "
                f"To train on: rlcli resume RUN{more}"
            )
        return hints

    def _has_record(self) -> bool:
        return self._trend.span >= _FEWEST_STEPS and len(self._trend.windows) >= _FEWEST_WINDOWS

    def _has_evidence(self) -> bool:
        """Whether enough recent episodes were played by a policy that had time to learn."""
        trend = self._trend
        return (
            self._has_record()
            and trend.between(2 / 3, 1)[0].updates >= _FEWEST_UPDATES
            and trend.returns(0, 2 / 3).count >= self._start_episodes
            and trend.recent.count >= _START_EPISODES
        )

    def _is_stalled(self, errors: float) -> bool:
        """Whether the return has gained less than this many standard errors."""
        trend = self._trend
        if not self._has_evidence():
            return False
        if self._began_trained:  # it may have had nothing left to gain
            return trend.has_worsened()
        # Exploration can hide a good policy. But doing nothing often beats acting at random, too.
        evaluates_well = any(x.beats(trend.start, errors) for x in trend.evaluations[-1:])
        return not trend.has_improved(errors) and (self._is_constant() or not evaluates_well)

    def _is_rising(self) -> bool:
        trend = self._trend
        if not (self._has_evidence() and trend.is_rising()):
            return False
        # Training's return lags behind the policy, and also rises as exploration fades.
        *earlier, final = trend.evaluations
        is_perfect = final.count > 1 and final.low == final.high == trend.returns().high
        return not is_perfect and all(final.beats(x, 0) for x in earlier)

    def _is_constant(self) -> bool:
        return self._typical("action_range") < 0.05

    def _typical(self, name: str, first: float = 2 / 3) -> float:
        """The median of a probe's measure of late. If there is none, NaN fails every test."""
        values = [w.probe[name] for w in self._trend.between(first, 1) if name in w.probe]
        return median(values) if values else math.nan

    def _faults(self, is_stalled: bool) -> Hints:
        if not is_stalled:
            if self._has_record() and not (self._config.preset or self._began_trained):
                yield from self._bad_scales(is_stalled=False)
            return
        returns, causes = self._trend.returns(), [*self._bad_scales(is_stalled=True)]
        if returns.at_low >= 0.95 * returns.count:
            yield "constant_reward", self._constant_reward(returns)
        else:
            causes += self._bad_networks()
            yield (
                "no_progress",
                self._no_progress(has_cause=any(name != "poor_critic" for name, _ in causes)),
            )
        yield from islice(causes, _MAX_CAUSES)

    def _constant_reward(self, returns: Returns) -> str:
        share = "Every episode" if returns.at_low == returns.count else "Nearly every episode"
        longer = self._options(epsilon_hold=0.9) or (
            ["head.smoothing=0.9"] if "smoothing" in self._config.head else []
        )
        return (
            f"{share} has returned {figure(returns.low)}, so there is nothing to learn from. "
            f"Check the env's reward; if it is sparse, shape it or try "
            f"{_either([*longer, self._more_steps()])}."
        )

    def _no_progress(self, has_cause: bool) -> str:
        then, now = figure(self._trend.start.mean), figure(self._trend.recent.mean)
        if self._began_trained:
            return f"The return has fallen, from {then} to {now}. Try {self._lr(1 / 10)}."
        options = [self._more_steps(), *([] if has_cause else self._other_lrs())]
        if not self._config.preset and self._config.algo["_target_"].startswith("rlcli."):
            options = ["preset=general", self._more_steps()]
        return (
            f"The return is no better than at the start ({then} then, {now} now). "
            f"Try {_either(options)}."
        )

    def _bad_scales(self, is_stalled: bool) -> Hints:
        """Far from 1 is worth saying in any case, and less far if the return has stalled."""
        env, trend, returns = self._config.env, self._trend, self._trend.returns()
        if not env.normalize_obs:
            largest, smallest = (self._typical(f"{x}_input", 0) for x in ("largest", "smallest"))
            peak = max(window.probe.get("largest_input", 0) for window in trend.windows)
            fix = "Networks learn best near 1: try env.normalize_obs=true."
            if largest > (30 if is_stalled else 100):
                yield "input_scale", f"Some observations are as large as {figure(largest)}. {fix}"
            elif 0 < peak < 0.01 or (is_stalled and smallest < 0.001):
                yield "input_scale", f"Some observations are as small as {figure(smallest)}. {fix}"
        if not env.normalize_reward and returns.count >= _START_EPISODES:
            peak = max(-returns.low, returns.high)
            # Roughly the discounted return, which is what a critic must reach.
            horizons = (1 - self._learner.agent.settings.gamma) * returns.steps / returns.count
            value = math.hypot(returns.mean, returns.std)
            value = 0 if env.clip_reward else value / max(1, horizons)
            fix = "Networks learn best near 1: try env.normalize_reward=true."
            if value > (300 if is_stalled else 10_000):
                yield "return_scale", f"Returns are as large as {figure(peak)}. {fix}"
            elif 0 < peak < (0.5 if is_stalled else 0.01):
                yield "return_scale", f"Returns are no larger than {figure(peak)}. {fix}"

    def _bad_networks(self) -> Hints:
        algo = self._config.algo
        explore = self._options(
            entropy_weight=max(0.01, 5 * algo.get("entropy_weight", 0)),
            epsilon_steps=max(self._config.steps // 2, 2 * algo.get("epsilon_steps", 0)),
        )
        if algo.get("learn_temperature") is False:
            explore.append("algo.learn_temperature=true")
        fix = _either([*explore, self._lr(1 / 3)])
        # Each of these three tends to bring on the next.
        if (saturation := self._typical("saturation")) > 0.9:
            yield "saturated_actions", f"{saturation:.0%} of actions lie at a bound. Try {fix}."
        elif self._typical("head/top_prob_mean") > 0.98 or self._typical("head/log_std_mean") < -3:
            yield "collapsed_entropy", f"The entropy has collapsed, ending exploration. Try {fix}."
        elif self._is_constant():
            yield (
                "constant_actions",
                "The policy takes the same action whatever it observes. "
                "Check that the observation tells what to do, or try "
                f"{_either([*explore, *self._other_lrs()])}.",
            )
        is_flat = self._typical("relative_value_range") < 1e-4
        if is_flat or self._typical("train/explained_variance") < 0.05:
            frames = 4 * self._learner.agent.blueprint.spaces.frame_stack
            yield (
                "poor_critic",
                "The critic explains none of the returns' variance. "
                f"If the observation leaves out part of the state, try env.frame_stack={frames}.",
            )

    def _options(self, **values: float) -> list[str]:
        """Overrides for those settings that the algorithm has, and has lower."""
        algo = self._config.algo
        return [f"algo.{k}={round(x, 6)}" for k, x in values.items() if algo.get(k, x) < x]

    def _lr(self, factor: float) -> str:
        return f"algo.lr={factor * self._learner.agent.settings.lr:.1g}"

    def _other_lrs(self) -> list[str]:
        return [self._lr(3), self._lr(1 / 3)]

    def _more_steps(self) -> str:
        return f"steps={5 * self._config.steps}"


def _either(options: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))
