"""Opening a checkpoint's policy."""

import os
from collections.abc import Mapping
from typing import Any

from rlcli.algos import Agent
from rlcli.engine.weights import load_weights
from rlcli.policy import Policy
from rlcli.run import migration
from rlcli.run.auto import choose_device
from rlcli.run.build import build_agent
from rlcli.settings import dotted
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config
from rlcli.spaces import Spaces
from rlcli.store import trust as trusting
from rlcli.store.checkpoint import Checkpoint
from rlcli.store.manager import find_checkpoint


def load(
    path: str | os.PathLike[str],
    checkpoint: str | int = "latest",
    *,
    device: str = "cpu",
    trust: bool = False,
) -> Policy:
    """The policy in a checkpoint, or in a run's "latest", its "best" or the one at a step."""
    found = find_checkpoint(os.fspath(path), checkpoint, trust)
    agent = load_agent(found, trust).to(choose_device(device, work=0))
    return Policy(agent, found.policy["config"], found.policy["step"])


def load_agent(checkpoint: Checkpoint, trust: bool, changes: Mapping[str, Any] = {}) -> Agent:
    """`changes` holds dotted settings to build it with, such as algo.cvar."""
    stored = checkpoint.policy
    trusting.require(stored["config"], checkpoint.path, trust, networks_only=True)
    config = parse(Config, dotted.updated(stored["config"], changes))
    agent = build_agent(config, Spaces.from_data(stored["spaces"]))
    load_weights(agent, migration.weights(checkpoint, agent))
    return agent
