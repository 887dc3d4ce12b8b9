"""Show the layers, shapes and parameter counts of a run's networks, or of a config's.

rlcli describe RUN
rlcli describe algo=sac env=Pendulum algo.hidden=[128,128]
"""

from collections.abc import Sequence

from rlcli.cli.arguments import paths_and_values, read_flags, split_words
from rlcli.cli.flags import composer_for, flag_parser
from rlcli.settings import NonNegativeInt, Section
from rlcli.settings.checking import parse


class _Options(Section):
    checkpoint: str | NonNegativeInt = "latest"
    trust: bool = False


def main(argv: Sequence[str]) -> int:
    flags = read_flags(flag_parser("describe"), argv)
    if flags.help:
        print(__doc__)
        return 0
    if split_words(flags.overrides)[0]:
        (path,), values = paths_and_values(flags.overrides, "describe")
        options = parse(_Options, values)
        from rlcli.run.load import load

        agent = load(path, options.checkpoint, trust=options.trust).agent
    else:
        job = composer_for(flags).job(flags.overrides)
        from rlcli.run.setup import make_plan

        agent = make_plan(job.config, job.typed).agent
    from rlcli.run.describe import describe

    print(describe(agent))
    return 0
