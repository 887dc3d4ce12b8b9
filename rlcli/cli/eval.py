"""Score checkpoints on fresh episodes. RUN is a run folder or one of its checkpoints.

episodes=100         by default, as many as in training's evaluations
seed=0               the same seed gives the same episodes
checkpoint=latest    or best, or a step
deterministic=true   false samples actions
num_envs=16          episodes played at once; the result does not depend on it
max_steps=10000      cuts an episode short
cvar=0.25            for iqn: act on this worst share of outcomes
env=NAME             another env; also env.kwargs.KEY, env.wrappers, env.max_episode_steps
device=cpu
trust=true           let someone else's run import the code that it names
"""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from rlcli.cli.arguments import parser_for, paths_and_values


def main(argv: Sequence[str]) -> int:
    parser = parser_for("eval", "RUN... [key=value ...] [--json]", __doc__)
    parser.add_argument("--json", action="store_true", help="print an object, or a list of several")
    flags = parser.parse_intermixed_args(argv)
    paths, values = paths_and_values(flags.words, "eval", many=True)
    from rlcli.commands.evaluate import evaluate, read_options

    options, scores = read_options(values), []
    for path in paths:
        with redirect_stdout(sys.stderr):  # whatever the env prints
            scores.append(evaluate(path, options))
        if not flags.json:
            print(_line(scores[-1]), flush=True)
        if cut := scores[-1]["cut_short"]:
            print(
                f"{cut} episode(s) were cut short at max_steps={scores[-1]['step_cap']}.",
                file=sys.stderr,
            )
    if flags.json:
        print(json.dumps(scores if len(scores) > 1 else scores[0]))
    return 0


def _line(score: dict[str, Any]) -> str:
    interval, lengths = score["return_ci95"], score["lengths"]
    reach = f" (95% interval {interval[0]:,.1f} to {interval[1]:,.1f})" if interval else ""
    info = "".join(f", {name} {value:.3g}" for name, value in score["info"].items())
    return (
        f"{score['checkpoint']}: return {score['return_mean']:,.1f}{reach} over {len(lengths)} "
        f"episodes of {score['env']}, length {sum(lengths) / len(lengths):,.1f}{info}"
    )
