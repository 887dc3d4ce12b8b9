"""List the algorithms, heads, encoders and presets, with any of your own in --config-dir."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rlcli.config.hydra_setup import CONFIGS
from rlcli.errors import UsageError


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="rlcli list", description=__doc__)
    parser.add_argument("--config-dir", "-cd", type=Path)
    folders = [CONFIGS, *filter(None, [parser.parse_args(argv).config_dir])]

    if not folders[-1].is_dir():
        raise UsageError(f"--config-dir {folders[-1]} is not a folder.")

    def files(group: str) -> list[Path]:
        return sorted(
            (path for folder in folders for path in folder.glob(f"{group}/*.yaml")),
            key=lambda p: p.stem,
        )

    for group, title in {"algo": "Algorithms", "head": "Heads", "encoder": "Encoders"}.items():
        print(f"{title} ({group}=)")
        for path in files(group):
            print(f"  {path.stem:<15}{_headline(path)}".rstrip())
        print()
    print("Presets (applied by algorithm and env; preset=none leaves them out)")
    envs: dict[str, list[str]] = {}
    for path in files("preset"):
        envs.setdefault(path.stem.partition("_")[0], []).append(path.stem)
    for algo, names in envs.items():
        print(f"  {algo:<15}{', '.join(names)}")
    return 0


def _headline(path: Path) -> str:
    """The comment that a config file opens with."""
    first = path.read_text("utf-8-sig", errors="replace").partition("\n")[0].strip()
    return (
        first.removeprefix("#").strip() if first.startswith("#") and "@package" not in first else ""
    )
