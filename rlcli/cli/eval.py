"""Score checkpoints on fresh episodes. RUN is a run folder or one of its checkpoints.

episodes=100         by default, as many as in training's evaluations
seed=0               the same seed gives the same episodes
checkpoint=latest    or best, or a step
deterministic=true   false samples actions
num_envs=16          episodes played at once; it does not change which are played
max_steps=10000      cuts an episode short
cvar=0.25            for iqn: act on this worst fraction of outcomes
baseline=POLICY      a run, random or module:function, to score on the same episodes
env=NAME             another env; also env.kwargs.KEY, env.wrappers, env.max_episode_steps
video=true           write the first episode to RUN/videos/, or to out=FILE.mp4
render=human         watch the episodes in a window
device=cpu
trust=true           let someone else's run import the code that it names
"""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from rlcli.cli.arguments import read_arguments
from rlcli.errors import UsageError
from rlcli.formatting import against_baseline, counted, figure


def main(argv: Sequence[str]) -> int:
    paths, values, as_json = read_arguments(argv, "eval", "RUN...", __doc__, has_json=True)
    from rlcli.run.score import evaluate, read_options
    from rlcli.store.manager import find_checkpoint

    options, scores = read_options(values), []
    if options.out and len(paths) > 1:
        raise UsageError("out= names one video. Without it, each goes to its own run's folder.")
    for path in paths:  # a slip in the last one should not wait for the others to be played
        find_checkpoint(path, options.checkpoint, options.trust)
    with _own_stdout() as stdout:
        for path in paths:
            scores.append(score := evaluate(path, options))
            if not as_json:
                print(_line(score), file=stdout, flush=True)
            if cut := score["cut_short"]:
                cap = score["step_cap"]
                print(f"{cut} episode(s) were cut short at max_steps={cap}.", file=sys.stderr)
        if as_json:
            print(json.dumps(scores if len(scores) > 1 else scores[0]), file=stdout)
    return 0


def _own_stdout() -> TextIO:
    """Take standard output for the results. What envs print, from C too, goes to standard error."""
    ours = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return ours


def _line(score: dict[str, Any]) -> str:
    interval, lengths = score["return_ci95"], score["lengths"]
    reach = f" (95% interval {' to '.join(map(figure, interval))})" if interval else ""
    info = "".join(f", {name} {figure(value)}" for name, value in score["info"].items())
    baseline = f"\n  {against_baseline(score)}" if "baseline" in score else ""
    video = f"\n  video: {score['video']}" if score["video"] else ""
    return (
        f"{score['checkpoint']}: return {figure(score['return_mean'])}{reach} over "
        f"{counted(len(lengths), 'episode')} of {score['env']}, "
        f"length {sum(lengths) / len(lengths):,.1f}{info}{baseline}{video}"
    )
