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
from pathlib import Path
from typing import Any

import yaml
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from rlcli.cli.arguments import read_flags
from rlcli.cli.flags import composer_for, flag_parser
from rlcli.config.composer import Composer, chosen_folder
from rlcli.errors import UsageError
from rlcli.formatting import against_baseline, counted, figure
from rlcli.paths import for_shell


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
    if flags.cfg or flags.info:
        _inform(composer, flags)
        return 0
    if _is_sweep(composer, flags):
        from rlcli.cli.sweep import conclude
        from rlcli.sweep import start_sweep

        return conclude(start_sweep(composer, flags.overrides))
    job = composer.job(flags.overrides)
    if composer.folders and not job.config["out"]:
        folder = chosen_folder(composer.hydra(flags.overrides).run)
        # In a file, `dir: .` is the usual way to stop Hydra from making a folder of its own.
        if folder and Path(folder).resolve() != Path.cwd():
            job.config["out"] = folder
    from rlcli.run.train import train

    run = train(job)
    print_summary(run.path, run.result)
    return 0


def print_summary(path: Path, result: dict[str, Any]) -> None:
    folder, seconds = for_shell(path), result["train_seconds"]
    early = "" if result["ended_by"] == "steps" else f", ended by {result['ended_by']}"
    info = "".join(f", {name} {figure(value)}" for name, value in result["info"].items())
    comparison = option = ""
    if "baseline" in result:
        comparison = f"{against_baseline(result)}\n"
        option = f" baseline={for_shell(result['baseline'])}"
    if steps := result["steps"]:
        pace = f"{steps / max(seconds, 1e-9):,.0f} steps/s, {result['backend']}{early}"
        print(f"Trained {steps:,} steps in {seconds:,.1f} s ({pace}).")
    print(
        f"Return {figure(result['return_mean'])} (std {figure(result['return_std'])}) "
        f"over {counted(result['eval_episodes'], 'episode')}{info}.\n"
        f"{comparison}  rlcli eval {folder} episodes=100{option}\n"
        f"  tensorboard --logdir {folder}"
    )


def _is_sweep(composer: Composer, flags: argparse.Namespace) -> bool:
    if flags.multirun or "hydra.mode=MULTIRUN" in flags.overrides:
        return True
    return bool(composer.folders) and composer.hydra(flags.overrides).mode == "MULTIRUN"


def _inform(composer: Composer, flags: argparse.Namespace) -> None:
    """Answer --cfg or --info."""
    jobs = [flags.overrides]
    if _is_sweep(composer, flags):
        from rlcli.config.grid import expand

        for_hydra = [text for text in flags.overrides if re.match(r"\W*hydra", text)]
        jobs = [[*job, *for_hydra] for job in expand(composer, flags.overrides).jobs]
    if flags.cfg == "job":
        shown = [composer.draft(job).config for job in jobs]
    elif flags.cfg:
        hydra = {"hydra": OmegaConf.to_container(composer.hydra(jobs[0]))}
        shown = [hydra | composer.draft(jobs[0]).config if flags.cfg == "all" else hydra]
    else:
        shown = [_info(composer, jobs[0])]
    parts = [_part(each, flags.package) for each in shown]
    print(yaml.safe_dump_all(parts, sort_keys=False, allow_unicode=True), end="")


def _info(composer: Composer, overrides: list[str]) -> dict[str, Any]:
    merged, _, _ = composer.compose(overrides)
    return {
        "search path": [source.path for source in composer.loader.get_sources() if source.path],
        "plugins": [plugin.__name__ for plugin in Plugins.instance().discover()],
        "launchers": composer.options("hydra/launcher"),
        "files": [name for name, _ in merged.files()],
    }


def _part(config: dict[str, Any], package: str | None) -> Any:
    part: Any = config
    for key in [] if package in (None, "_global_") else str(package).split("."):
        if not isinstance(part, dict) or key not in part:
            raise UsageError(f"--package {package} is not in this configuration.")
        part = part[key]
    return part
