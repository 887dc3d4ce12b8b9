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

from rlcli.cli.arguments import parser_for, paths_and_values, read_flags
from rlcli.errors import missing_extra
from rlcli.paths import user_path
from rlcli.settings.checking import parse

_USUAL_PAGE = "outputs/report.html"


def main(argv: Sequence[str]) -> int:
    parser = parser_for("report", "DIR... [key=value ...] [--json]", __doc__)
    parser.add_argument("--json", action="store_true", help="print an object instead of the table")
    flags = read_flags(parser, argv)
    folders, values = paths_and_values(flags.words, "report", many=True)
    from rlcli.reports import ReportOptions, can_draw, make_report, write_report
    from rlcli.reports.terminal import as_text

    options = parse(ReportOptions, values)
    report = make_report(folders, options)
    print(json.dumps(asdict(report)) if flags.json else as_text(report), flush=True)
    if page := options.out if flags.json or "out" in values else _USUAL_PAGE:
        written = write_report(report, user_path(page, "out"))
        print(f"Wrote {', '.join(map(str, written))}", file=sys.stderr)
        if not can_draw():
            print(missing_extra("report", "The HTML page"), file=sys.stderr)
    return 0
