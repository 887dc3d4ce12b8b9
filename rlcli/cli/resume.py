"""Continue a run in its own folder, exactly where it stopped, or finish a sweep's jobs.

  rlcli resume RUN
  rlcli resume RUN steps=500_000 algo.lr=1e-4
  rlcli resume SWEEP [hydra/launcher=joblib] [steps=500_000]

A setting that cannot change, such as algo.hidden, is refused by name.
"""

from collections.abc import Sequence

from rlcli.cli.arguments import read_arguments
from rlcli.cli.sweep import conclude
from rlcli.cli.train import print_summary
from rlcli.paths import user_path
from rlcli.store.sweep import SweepFolder


def main(argv: Sequence[str]) -> int:
    (path,), values, _ = read_arguments(argv, "resume", "RUN", __doc__)
    if (folder := SweepFolder(user_path(path))).exists():
        from rlcli.sweep import resume_sweep

        resume_sweep(folder, values)
        return conclude(folder)
    from rlcli.run.resume import resume

    run = resume(path, values)
    print_summary(run.path, run.result)
    return 0
