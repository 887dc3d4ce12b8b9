"""The report as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from rlcli.reports import wording
from rlcli.reports.charts import chart
from rlcli.reports.comparison import LEADERS, Comparison, Group, Report, RunRow
from rlcli.reports.curves import AXES
from rlcli.reports.statistics import RESAMPLES

_METHOD = (
    "IQM is the mean over seeds without the lowest and highest quarters. Intervals and bands hold "
    f"95% of {RESAMPLES:,} bootstrap resamples of the seeds. P is the chance that one run of a "
    "group scores above one run of another; an interval that includes 0.5 shows no difference."
)
_TINT = 45  # per cent of colour in the cell of a certain win or loss


class Html(str):
    """Markup. Any other string that goes into a tag is text, and is escaped."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    written = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(c if isinstance(c, Html) else escape(wording.printable(c)) for c in children)
    return Html(f"<{name}{written}>{inner}</{name}>")


def as_html(report: Report) -> bytes:
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    )
    body = [
        tag("h1", "rlcli report"),
        tag("p", f"Runs: {wording.census(report.runs)}", class_="sub"),
    ]
    if len(report.envs) > 1:
        links = (tag("a", env.env, href=f"#env{i}") for i, env in enumerate(report.envs))
        body.append(tag("nav", *links))
    body += [tag("section", *_comparison(env), id=f"env{i}") for i, env in enumerate(report.envs)]
    if report.ungrouped:
        rows = [[wording.NONE, *_run_cells(run)] for run in report.ungrouped]
        body.append(tag("section", tag("h2", "Runs in no group"), _run_table(rows)))
    page = tag(
        "html",
        tag("head", head, tag("title", "rlcli report"), tag("style", _style())),
        tag("body", *body, tag("footer", _METHOD)),
        lang="en",
    )
    return f"<!doctype html>\n{page}\n".encode()


def _style() -> Html:
    """Pointing at a group's row, or at its line, fades the other groups' curves."""
    sheet = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    for rank in range(1, LEADERS + 1):
        sheet += f"section:has(.rank{rank}:hover) svg :is(.line, .band):not(.rank{rank})"
        sheet += " { opacity: 0.12; }\n"
    return Html(sheet)


def _comparison(comparison: Comparison) -> list[Html]:
    groups = comparison.groups
    rows = [
        [_name(rank, group), *_run_cells(run)]
        for rank, group in enumerate(groups, 1)
        for run in group.runs
    ]
    runs = f"Runs: {wording.census(run for group in groups for run in group.runs)}"
    return [
        tag("h2", comparison.env),
        tag("p", f"Scores are {wording.basis(comparison)}.", class_="sub"),
        *(tag("p", warning, class_="warning") for warning in comparison.warnings),
        _ranking(groups),
        *_charts(groups[:LEADERS], len(groups)),
        *_pairs(comparison),
        *_settings(groups[:LEADERS]),
        tag("details", tag("summary", runs), _run_table(rows)),
    ]


def _table(headings: Iterable[str], rows: Iterable[Html], kind: str) -> Html:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", *rows)), class_=f"table {kind}")


def _row(cells: Iterable[str], **attributes: str) -> Html:
    return tag("tr", *(tag("td", cell) for cell in cells), **attributes)


def _badge(rank: int) -> Html:
    return tag("b", str(rank), class_=f"badge rank{rank}")


def _name(rank: int, group: Group) -> Html:
    return tag("span", _badge(rank), tag("span", group.label), class_="name")


def _ranking(groups: Sequence[Group]) -> Html:
    scores = [score for group in groups for score in group.scores] or [0]
    span = min(scores), max(scores)
    rows = (
        _row(
            [_name(rank, group), _spread(group, *span), *wording.cells(group)], class_=f"rank{rank}"
        )
        for rank, group in enumerate(groups, 1)
    )
    return _table(["group", "seeds and interval", *wording.HEADINGS], rows, "ranking")


def _spread(group: Group, lowest: float, highest: float) -> Html:
    """Each seed's score, the interval and the IQM, on a scale that all the groups share."""

    def at(score: float) -> str:
        return f"{3 + 94 * (score - lowest) / (highest - lowest or 1):.1f}%"

    marks = []
    if group.iqm_ci95:
        low, high = map(at, group.iqm_ci95)
        marks.append(tag("line", x1=low, x2=high, y1="50%", y2="50%", class_="interval"))
    marks += [tag("circle", cx=at(score), cy="50%", r="2") for score in group.scores]
    if group.iqm is not None:
        marks.append(tag("line", x1=at(group.iqm), x2=at(group.iqm), y1="10%", y2="90%"))
    return tag("svg", *marks, class_="spread")


def _charts(leaders: Sequence[Group], total: int) -> list[Html]:
    figures = []
    for metric in sorted({curve.metric for group in leaders for curve in group.curves}):
        for axis in AXES:
            curves = {
                rank: curve
                for rank, group in enumerate(leaders, 1)
                for curve in group.curves
                if (curve.metric, curve.axis) == (metric, axis)
            }
            if any(len(curve.x) > 1 for curve in curves.values()):
                figures.append(tag("figure", tag("figcaption", metric), Html(chart(curves, axis))))
    if not figures:
        return []
    title = "Learning curves" + (f" of the first {len(leaders)}" if total > len(leaders) else "")
    legend = (
        tag("span", _name(rank, group), class_=f"rank{rank}")
        for rank, group in enumerate(leaders, 1)
        if group.curves
    )
    return [
        tag("h3", title),
        tag("div", *legend, class_="legend"),
        tag("div", *figures, class_="charts"),
    ]


def _pairs(comparison: Comparison) -> list[Html]:
    if not comparison.pairs:
        return []
    groups = [group for group in comparison.groups[:LEADERS] if group.scores]
    pairs = {(pair.group, pair.other): pair for pair in comparison.pairs}

    def cell(group: Group, other: Group) -> Html:
        if (pair := pairs.get((group.label, other.label))) is None:
            return tag("td")
        chance, _, interval = wording.chance(pair.probability, pair.ci95).partition(" ")
        colour = "var(--win)" if pair.probability > 0.5 else "var(--loss)"
        tint = f"{colour} {2 * _TINT * abs(pair.probability - 0.5):.0f}%"
        shade = f"background: color-mix(in srgb, {tint}, transparent)"
        return tag("td", chance, tag("small", interval.strip("()")), style=shade)

    rows = (
        tag("tr", tag("td", _name(rank, group)), *(cell(group, other) for other in groups))
        for rank, group in enumerate(groups, 1)
    )
    table = _table(["", *map(_badge, range(1, len(groups) + 1))], rows, "pairs")
    return [tag("h3", "P(row beats column)"), table]


def _settings(leaders: Sequence[Group]) -> list[Html]:
    if not (keys := sorted({key for group in leaders for key in group.settings})):
        return []
    rows = (_row([key, *(g.settings.get(key, wording.NONE) for g in leaders)]) for key in keys)
    table = _table(["setting", *map(_badge, range(1, len(leaders) + 1))], rows, "settings")
    return [tag("details", tag("summary", f"Settings that differ: {len(keys)}"), table)]


def _run_cells(run: RunRow) -> list[str]:
    seed = wording.NONE if run.seed is None else str(run.seed)
    scores = map(wording.number, (run.score, run.final_return))
    status = tag("span", run.status, class_=run.status)
    return [run.path, status, seed, f"{run.steps:,}", *scores, run.note]


def _run_table(rows: Iterable[list[str]]) -> Html:
    headings = ["group", "folder", "status", "seed", "steps", "score", "final return", "note"]
    return _table(headings, map(_row, rows), "runs")
