"""`trust=true` reaches every command that opens a run."""

from pathlib import Path

from run_tools import small

import rlcli


def test_a_moved_run_with_linked_checkpoints_opens_with_trust(cli):
    run = rlcli.train(small("a2c", "env=CartPole steps=4"), out="run").path.rename("moved")
    (run / "checkpoints").symlink_to((run / "checkpoints").rename("disk").absolute())
    assert "return" in cli("eval", "moved", "episodes=1", "trust=true").stdout
    checkpoint = next(Path("moved/checkpoints").glob("[0-9]*"))
    assert "a2c" in cli("train", f"config_from={checkpoint}", "trust=true", "--cfg", "job").stdout
