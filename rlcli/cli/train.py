"""Train an agent on a Gymnasium environment.

  rlcli train algo=sac env=Pendulum
  rlcli train algo=ppo env=my_module:MyEnv env.kwargs.size=8 steps=1e6
  rlcli train -m algo=ppo,sac env=Pendulum seed=0,1,2

Any setting can be overridden as key=value. To see them all, add --cfg job; for the algorithms,
heads and presets, see rlcli list. config_from=RUN trains again with a run's saved settings.
"""

import argparse
import re
from collections.abc import Sequence
from typing import Any

import yaml

from rlcli.cli.arguments import read_flags
from rlcli.cli.flags import composer_for, flag_parser
from rlcli.cli.summary import print_summary
from rlcli.config.composer import Composer
from rlcli.config.hydra_setup import Hydra, get_args_parser, load_plugins
from rlcli.errors import UsageError


def main(argv: Sequence[str]) -> int:
    parser = flag_parser("train")
    flags = read_flags(parser, argv)
    if flags.help:
        print(f"{__doc__}\n{parser.format_help()}")
        return 0
    if flags.shell_completion:
        from rlcli.cli.completion import complete

        complete(flags.overrides)
        return 0
    composer = composer_for(flags)
    if flags.cfg or flags.info or flags.hydra_help:
        _inform(composer, flags)
        return 0
    if flags.multirun or "hydra.mode=MULTIRUN" in flags.overrides:
        from rlcli.cli.sweep import conclude
        from rlcli.sweep import start_sweep

        return conclude(start_sweep(composer, flags.overrides))
    job = composer.job(flags.overrides)
    from rlcli.run.train import train

    run = train(job)
    print_summary(run.path, run.result)
    return 0


def _inform(composer: Composer, flags: argparse.Namespace) -> None:
    """Answer the flags that only show something."""
    hydra, name = Hydra("rlcli", composer.loader), composer.config_name
    jobs = [flags.overrides]
    if flags.multirun:
        from rlcli.config.grid import expand

        jobs = expand(composer, flags.overrides).jobs
    if flags.cfg == "job":
        configs = [_part(composer.draft(job).config, flags.package) for job in jobs]
        print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True), end="")
        return
    load_plugins()
    if flags.hydra_help:
        hydra.hydra_help(name, get_args_parser(), flags)
        return
    for_hydra = [text for text in flags.overrides if flags.multirun and re.match(r"\W*hydra", text)]
    overrides, _ = composer.with_preset([*jobs[0], *for_hydra])
    if flags.cfg:
        hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve)
    else:
        hydra.show_info(flags.info, name, overrides)


def _part(config: dict[str, Any], package: str | None) -> Any:
    part: Any = config
    for key in [] if package in (None, "_global_") else str(package).split("."):
        if not isinstance(part, dict) or key not in part:
            raise UsageError(f"--package {package} is not in this configuration.")
        part = part[key]
    return part
