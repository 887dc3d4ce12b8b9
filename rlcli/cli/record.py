"""Write a policy's episodes as a Minari dataset. POLICY is a run, random, or module:function,
which maps one raw observation to one action.

out=DIR              the dataset's folder
env=NAME             by default a run's own; also env.kwargs.KEY and the others that eval takes
episodes=100
seed=0               the same seed gives the same episodes
checkpoint=latest    or best, or a step
deterministic=true   false samples a run's actions
max_steps=10000      cuts an episode short
trust=true           let someone else's run import the code that it names
"""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from rlcli.cli.arguments import read_arguments
from rlcli.formatting import counted, figure


def main(argv: Sequence[str]) -> int:
    (policy,), values, as_json = read_arguments(argv, "record", "POLICY", __doc__, has_json=True)
    from rlcli.run.record import read_options, record

    with redirect_stdout(sys.stderr):  # whatever the user's modules print
        made = record(str(policy), read_options(values))
    summary = (
        f"Wrote {counted(made['episodes'], 'episode')} ({made['steps']:,} steps) of {made['env']} "
        f"to {made['path']}. Their mean return is {figure(made['return_mean'])}."
    )
    print(json.dumps(made) if as_json else summary)
    return 0
