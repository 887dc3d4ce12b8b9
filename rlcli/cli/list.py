"""List the algorithms, heads, encoders and presets, with any of your own in --config-dir."""

import argparse
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from rlcli.config.lookup import CONFIGS, config_folders, yaml_files


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="rlcli list", description=__doc__)
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    folders = [CONFIGS, *config_folders(parser.parse_args(argv).config_dir)]

    def files(group: str) -> list[Path]:
        found = {file.stem: file for folder in folders for file in yaml_files(folder / group)}
        return [found[name] for name in sorted(found)]

    for group, title in {"algo": "Algorithms", "head": "Heads", "encoder": "Encoders"}.items():
        print(f"{title} ({group}=)")
        for path in files(group):
            print(f"  {path.stem:<15}{_headline(path)}".rstrip())
        print()
    print("Presets (the env's own applies, or else the general one; preset=none leaves it out)")
    for algo, names in groupby((f.stem for f in files("preset")), lambda n: n.partition("_")[0]):
        print(f"  {algo:<15}{', '.join(names)}")
    return 0


def _headline(path: Path) -> str:
    """The comment that a config file opens with."""
    comment = re.match(r"\s*#(?!.*@package)(.*)", path.read_text("utf-8-sig", errors="replace"))
    return comment[1].strip() if comment else ""
