"""Train an agent on a Gymnasium environment.

  rlcli train algo=sac env=Pendulum
  rlcli train algo=ppo env=my_module:MyEnv env.kwargs.size=8 steps=1e6
  rlcli train -m algo=ppo,sac env=Pendulum seed=0,1,2

Any setting can be overridden as key=value. To see them all, add --cfg job; for the algorithms,
heads and presets, see rlcli list. config_from=RUN trains again with a run's saved settings.
"""

import argparse
from collections.abc import Sequence

import yaml

from rlcli.cli.summary import print_summary
from rlcli.config.composer import Composer
from rlcli.config.hydra_setup import Hydra, get_args_parser, load_plugins


def parse_flags(argv: Sequence[str], command: str = "train") -> argparse.Namespace:
    """Hydra's own flags."""
    parser = get_args_parser()
    parser.prog = f"rlcli {command}"
    flags = parser.parse_intermixed_args(argv)
    flags.help_text = f"{__doc__}\n{parser.format_help()}" if flags.help else None
    return flags


def composer_for(flags: argparse.Namespace) -> Composer:
    folders = [folder for folder in (flags.config_path, flags.config_dir) if folder]
    return Composer(folders, (flags.config_name or "config").removesuffix(".yaml"))


def main(argv: Sequence[str]) -> int:
    flags = parse_flags(argv)
    if flags.help:
        print(flags.help_text)
        return 0
    composer = composer_for(flags)
    if flags.cfg or flags.info or flags.shell_completion or flags.hydra_help:
        _inform(composer, flags)
        return 0
    if flags.multirun:
        from rlcli.cli.sweep import sweep

        return sweep(composer, flags.overrides)
    job = composer.job(flags.overrides)
    from rlcli.commands.train import train

    run = train(job)
    print_summary(run.path, run.result)
    return 0


def _inform(composer: Composer, flags: argparse.Namespace) -> None:
    """Answer the flags that only show something."""
    hydra, name = Hydra("rlcli", composer.loader), composer.config_name
    if flags.shell_completion:
        hydra.shell_completion(name, flags.overrides)
    elif flags.hydra_help:
        hydra.hydra_help(name, [], get_args_parser(), flags)
    elif flags.cfg == "job" and not flags.package:
        print(
            yaml.safe_dump(
                composer.draft(flags.overrides).config, sort_keys=False, allow_unicode=True
            ),
            end="",
        )
    else:
        load_plugins()
        overrides, _ = composer.with_preset(flags.overrides)
        if flags.cfg:
            hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, name, overrides)
