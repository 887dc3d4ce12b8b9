"""Compare the runs under some folders, with error bars over seeds.

Runs that differ only by seed form a group. It prints a table, and writes a page and CSV files.

out=FILE.html        the page, with the CSV files beside it; by default outputs/report.html
                     out=null writes nothing, and neither does --json without out=
metric=eval/return   or any other curve that the runs logged
step=auto            a step to compare at; final takes each run's end
ignore=[KEY,...]     settings that should not part runs into groups
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict

from rlcli.cli.arguments import read_arguments
from rlcli.errors import missing_extra
from rlcli.paths import user_path
from rlcli.settings.checking import parse

_USUAL_PAGE = "outputs/report.html"


def main(argv: Sequence[str]) -> int:
    folders, values, as_json = read_arguments(argv, "report", "DIR...", __doc__, has_json=True)
    from rlcli.reports import ReportOptions, can_draw, make_report, write_report
    from rlcli.reports.terminal import as_text

    options = parse(ReportOptions, values)
    report = make_report(folders, options)
    print(json.dumps(asdict(report)) if as_json else as_text(report), flush=True)
    if page := options.out if as_json or "out" in values else _USUAL_PAGE:
        written = write_report(report, user_path(page, "out"))
        print(f"Wrote {', '.join(map(str, written))}", file=sys.stderr)
        if not can_draw():
            print(missing_extra("report", "The HTML page"), file=sys.stderr)
    return 0
