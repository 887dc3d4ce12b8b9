"""Learning curves as SVG. The page's style sheet gives them their colours."""

import io
import re
from collections.abc import Mapping

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlcli.reports.curves import Axis, Curve

_AXIS_TITLES = {"steps": "env steps", "seconds": "seconds of training"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rlcli",
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.spines.bottom": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_METADATA = ("Creator", "Date", "Format", "Type")  # left out, so that a page repeats exactly
_MOST_MARKERS = 25


def chart(curves: Mapping[int, Curve], axis: Axis) -> str:
    """`curves` holds groups' curves by rank. Each is drawn in elements of class `rank<rank>`."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(6, 3.4))
        axes = figure.add_axes((0.11, 0.14, 0.86, 0.83))
        for rank, curve in reversed(list(curves.items())):  # the first on top
            if curve.low and curve.high:
                band = axes.fill_between(curve.x, curve.low, curve.high, gid=f"band rank{rank}")
                band.set(linewidth=0, alpha=min(0.17, 0.7 / len(curves)))
            # Seeds log at the same steps, but not at the same times.
            marker = "o" if len(curve.x) <= (_MOST_MARKERS if axis == "steps" else 1) else ""
            axes.plot(curve.x, curve.iqm, marker=marker, gid=f"line rank{rank}")
        axes.set_xlim(left=0)
        axes.set_xlabel(_AXIS_TITLES[axis])
        axes.locator_params(nbins=6)
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        svg = io.StringIO()
        figure.savefig(svg, format="svg", transparent=True, metadata=dict.fromkeys(_METADATA))
    drawing = svg.getvalue()
    return re.sub(r'id="((band|line) rank\d+)"', r'class="\1"', drawing[drawing.index("<svg") :])
