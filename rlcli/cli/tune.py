"""Search for better settings with Optuna, confirm the best on fresh seeds, and write a preset.

  rlcli tune algo=ppo env=LunarLander trials=40
  rlcli tune algo=sac env=Pendulum 'algo.lr=tag(log,interval(1e-4,1e-2))' algo.gamma=0.98

A setting given one value is fixed, and one given several, a range() or an interval() is searched.
The same command continues a study that was stopped, or extends it if trials= has grown.

trials=40        in the whole study, counting those that are pruned or fail
workers=2        trials at once; by default as many as have a core each
space=FILE.yaml  in place of the algorithm's own search space; none searches only your ranges
prune=true       end a trial whose training return is below the median of earlier ones
confirm=3        how many of the best trials to train again,
seeds=3          on how many fresh seeds each
storage=URL      a database that several machines share; by default SQLite in the study's folder
out=FOLDER       by default one under outputs/ that is named after the settings, or by name=
"""

import sys
from collections.abc import Sequence
from dataclasses import fields

from rlcli.cli.arguments import read_flags
from rlcli.cli.flags import composer_for, config_dirs, flag_parser
from rlcli.cli.sweep import mean_and_std
from rlcli.config.composer import Composer
from rlcli.config.overrides import parse_override, with_loader
from rlcli.config.space import Space, dimension, find_space, read_space
from rlcli.config.writing import from_python
from rlcli.errors import UsageError, import_extra
from rlcli.formatting import figure, lined_up
from rlcli.paths import for_shell
from rlcli.settings.checking import parse, reject_unknown
from rlcli.settings.schema import Config


def main(argv: Sequence[str]) -> int:
    flags = read_flags(flag_parser("tune"), argv)
    if flags.help:
        print(__doc__)
        return 0
    if flags.multirun or flags.cfg or flags.info:
        raise UsageError("-m, --cfg and --info go with rlcli train. See rlcli tune --help.")
    import_extra("optuna", "tune", "Tuning")
    from rlcli.tune.search import OF_ONE_RUN, PRESET, Options, tune, write_preset

    names = [field.name for field in fields(Options)]
    own = [word for word in flags.overrides if word.partition("=")[0] in names]
    # Taken as typed: Hydra's grammar would refuse most URLs.
    options = parse(Options, dict(word.partition("=")[::2] for word in own))
    # Each run records the command line, and a URL may hold a password.
    sys.argv[:] = ["storage=..." if word.startswith("storage=") else word for word in sys.argv]
    composer, folders = composer_for(flags), config_dirs(flags)
    fixed, ranges = _split(composer, [word for word in flags.overrides if word not in own])
    keys = [word.partition("=")[0] for word in fixed]
    plain_keys = [key for key in keys if key.isidentifier() and not composer.options(key)]
    reject_unknown(plain_keys, [*names, *(field.name for field in fields(Config))], "")
    job = composer.job(fixed)
    name = options.space or job.config["algo"]["name"]
    in_file = {} if name == "none" else read_space(find_space(name, folders))
    if not (space := {key: each for key, each in in_file.items() if key not in job.typed} | ranges):
        raise UsageError(
            "There is nothing to search. Give a range, as in 'algo.tau=interval(0.01,0.1)'."
        )
    for key in space:
        if key in OF_ONE_RUN or _is_choice(composer, key):
            raise UsageError(f"{key} cannot be searched. Compare its values with rlcli train -m.")

    study, counts, finalists = tune(job, space, options)
    choices = [word for word in fixed if _is_choice(composer, parse_override(word).key_or_group)]
    plain = composer.job([*choices, "preset=none"])
    preset = write_preset(study, finalists[0], job, plain)

    print("Trials: " + ", ".join(f"{n:,} {state}" for state, n in counts.items() if n))
    rows = [["", "in search", "fresh seeds", "std", "finished", "settings"]]
    for each in finalists:
        score = figure(each.score) if each.values else ""
        finished, values = f"{len(each.returns)} of {options.seeds}", from_python(each.values)
        rows.append([each.name, score, *mean_and_std(each.returns), finished, " ".join(values)])
    print(*lined_up(rows, figures=slice(1, -1)), sep="\n")
    if not finalists[0].values:
        print("No trial beat the starting settings, so the preset keeps them.")
    # The study comes first: the user's folder may be an earlier one, with the same preset.
    words = [*choices, f"preset={PRESET}", *(f"--config-dir={each}" for each in (study, *folders))]
    words += [f"--config-name={flags.config_name}"] if flags.config_name else []
    print(f"Wrote {preset}. Train with it:\n  rlcli train {for_shell(*words)}")
    return 0


def _split(composer: Composer, words: Sequence[str]) -> tuple[list[str], Space]:
    """The overrides that fix a setting, and the ranges that the others give."""
    fixed, ranges = [], {}
    for word in words:
        override = parse_override(word)
        key = override.key_or_group
        if key == "config_from" or (override.is_hydra_override() and key != "hydra.searchpath"):
            raise UsageError(f"{key} cannot go with rlcli tune. See rlcli tune --help.")
        if override.is_sweep_override():
            ranges[key] = dimension(with_loader(override, composer.loader))
        else:
            fixed.append(word)
    return fixed, ranges


def _is_choice(composer: Composer, key: str) -> bool:
    """Whether it picks a config file or an env, which a preset cannot do."""
    is_group = key != "preset" and bool(composer.options(key))
    return is_group or key in ("env", "env.id", "hydra.searchpath")
