"""From a command's cases to its table in docs/benchmarks.md.

Results are kept in docs/benchmarks.json, so cases that are not named keep their figures.
"""

import argparse
import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"

Results = dict[str, Any]  # by case


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def fill(page: Path, marker: str, text: str) -> None:
    """Put `text` between the page's <!-- marker --> and the next <!-- end -->."""
    between = rf"(?s)(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)"
    filled, found = re.subn(between, lambda _: f"\n{text}\n", page.read_text("utf-8"), count=1)
    if not found:
        raise SystemExit(f"{page} has no place marked <!-- {marker} -->.")
    page.write_text(filled, "utf-8")


class Command:
    """A benchmark with named cases, and the part of the page that shows them."""

    def __init__(self, marker: str, description: str, cases: Collection[str]) -> None:
        self.marker, self.cases = marker, cases
        self.parser = argparse.ArgumentParser(description=description)
        self.parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(cases)}")
        self.parser.add_argument("--dry-run", action="store_true", help="leave docs/ as it is")

    def parse(self) -> argparse.Namespace:
        self.options = self.parser.parse_args()
        if unknown := [name for name in self.options.cases if name not in self.cases]:
            self.parser.error(f"there is no case {unknown[0]}. There are {', '.join(self.cases)}.")
        self.options.cases = self.options.cases or list(self.cases)
        return self.options

    def run(self, measure: Callable[[str], Any], render: Callable[[Results], str]) -> Results:
        """Publish each case as soon as it is measured, and return all results, old and new."""
        stored = PAGE.with_suffix(".json")
        results = json.loads(stored.read_text()).get(self.marker, {})
        for name in self.options.cases:
            results[name] = measure(name)
            results = {case: results[case] for case in self.cases if case in results}
            print(name, json.dumps(results[name]), flush=True)
            if not self.options.dry_run:
                everything = json.loads(stored.read_text()) | {self.marker: results}
                stored.write_text(json.dumps(everything, indent=1) + "\n")
                fill(PAGE, self.marker, render(results))
        print(f"\n{render(results)}", end="")
        return results
