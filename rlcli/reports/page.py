"""The report as one HTML page, which loads nothing and runs no script. page.html lays it out."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence

import jinja2
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlcli.reports import terminal
from rlcli.reports.comparison import LEADERS, RETURNS, Group, Report
from rlcli.reports.statistics import AXES, RESAMPLES, Curve

_AXIS_TITLES = {"steps": "env steps", "seconds": "seconds of training"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rlcli",
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_METADATA = ("Creator", "Date", "Format", "Type")  # left out, so that a page repeats exactly
_MOST_MARKERS, _LABEL_LENGTH = 25, 60


def as_html(report: Report) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        finalize=lambda value: terminal.printable(value) if type(value) is str else value,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        report=report, text=terminal, charts=_charts, LEADERS=LEADERS, RESAMPLES=RESAMPLES
    )
    return page.lstrip().encode()


def _charts(groups: Sequence[Group], baselines: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """A caption and an SVG for each metric and axis."""
    ranked = [(rank, curve) for rank, group in enumerate(groups, 1) for curve in group.curves]
    for metric in sorted({curve.metric for _, curve in ranked}):
        for axis in AXES:
            curves = {rank: c for rank, c in ranked if (c.metric, c.axis) == (metric, axis)}
            if any(len(curve.x) > 1 for curve in curves.values()):
                yield metric, _chart(curves, axis, baselines if metric in RETURNS else {})


def _chart(curves: Mapping[int, Curve], axis: str, baselines: Mapping[str, float]) -> str:
    """`curves` holds groups' curves by rank. page.css colours each by its class, `rank<rank>`."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        axes = figure.add_subplot(frame_on=False)
        for rank, curve in reversed(list(curves.items())):  # the first on top
            if curve.low and curve.high:
                band = axes.fill_between(curve.x, curve.low, curve.high, gid=f"band rank{rank}")
                band.set(linewidth=0, alpha=min(0.17, 0.7 / len(curves)))
            # Seeds log at the same steps, but not at the same times.
            marker = "o" if len(curve.x) <= (_MOST_MARKERS if axis == "steps" else 1) else ""
            axes.plot(curve.x, curve.iqm, marker=marker, gid=f"line rank{rank}")
        for name, mean in baselines.items():
            axes.axhline(mean, color="grey", linestyle="--", linewidth=1, gid="baseline")
            label, place = terminal.printable(name)[-_LABEL_LENGTH:], axes.get_yaxis_transform()
            axes.text(0.01, mean, label, transform=place, va="bottom", parse_math=False)
        axes.set_xlim(left=0)
        axes.set_xlabel(_AXIS_TITLES[axis])
        axes.locator_params(nbins=6)
        is_large = max(map(abs, axes.get_ylim())) >= 1e4
        axes.yaxis.set_major_formatter(EngFormatter(sep="") if is_large else "{x:g}")
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        svg = io.StringIO()
        figure.savefig(svg, format="svg", transparent=True, metadata=dict.fromkeys(_METADATA))
    drawing = svg.getvalue()
    return re.sub(
        r'id="((band|line) rank\d+|baseline)"', r'class="\1"', drawing[drawing.index("<svg") :]
    )
