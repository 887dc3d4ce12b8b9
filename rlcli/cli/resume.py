"""Continue a run in its own folder, exactly where it stopped.

  rlcli resume RUN
  rlcli resume RUN steps=500_000 algo.lr=1e-4

A setting that cannot change, such as algo.hidden, is refused by name.
"""

from collections.abc import Sequence

from rlcli.cli.arguments import parser_for, paths_and_values
from rlcli.cli.summary import print_summary


def main(argv: Sequence[str]) -> int:
    flags = parser_for("resume", "RUN [key=value ...]", __doc__).parse_intermixed_args(argv)
    (path,), values = paths_and_values(flags.words, "resume")
    from rlcli.commands.resume import resume

    run = resume(path, values)
    print_summary(run.path, run.result)
    return 0
