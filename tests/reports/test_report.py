"""Reports on made-up run folders, whose right answers are known, and on a few real ones."""

import csv
import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlcli import UsageError
from rlcli.cli.main import main
from rlcli.reports import report, statistics
from rlcli.settings import dotted
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder

SCORES = st.lists(st.integers(-20, 20), min_size=1, max_size=14).map(np.array)


def make_run(path, *, slope=1.0, steps=100, logged=None, every=20, failure=None, **settings):
    """Evaluations score slope * step, training half as much. A run logged in full has finished."""
    path, logged = Path(path), steps if logged is None else logged
    path.mkdir(parents=True)
    base = {"steps": steps, "seed": 0, "out": str(path), "env.id": "Toy-v0", "algo.name": "ppo"}
    named = {key.replace("__", "."): value for key, value in settings.items()}
    (path / "config.yaml").write_text(yaml.safe_dump(dotted.updated({}, base | named)))
    lines = []
    for step in range(5, logged + 1, 5):
        point = {"step": step, "seconds": step / 10}
        lines.append(point | {"train/return": slope * step / 2, "loss/value": 1 / step})
        if step % every == 0 or step == steps:
            lines.append(point | {"eval/return": slope * step})
    (path / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    if failure:
        (path / "failure.txt").write_text(f"Traceback:\n  ...\n{failure}\n")
    elif logged == steps:
        result = {"steps": steps, "return_mean": slope * steps}
        (path / "result.json").write_text(json.dumps(result))
    return path


def only_env(*folders, **settings):
    (env,) = report(*folders or ["runs"], **settings)["envs"]
    return env


def scores(env):
    return {group["label"]: group["scores"] for group in env["groups"]}


@given(SCORES)
def test_iqm_is_scipys_trimmed_mean(values):
    assert statistics.iqm(values) == pytest.approx(stats.trim_mean(values, 0.25))


@given(SCORES, SCORES)
def test_improvement_is_the_mann_whitney_statistic(ours, theirs):
    expected = stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic
    assert statistics.improvement(ours, theirs)[0] == pytest.approx(
        expected / len(ours) / len(theirs)
    )


def test_intervals_match_scipys_bootstrap():
    rng = np.random.default_rng(0)
    ours, theirs = rng.exponential(size=(20, 3)), rng.normal(size=12)

    def reference(data, statistic):
        found = stats.bootstrap(data, statistic, method="percentile", vectorized=True)
        return np.array(found.confidence_interval)

    def iqm(values, axis):
        return stats.trim_mean(values, 0.25, axis=axis)

    def wins(a, b, axis):
        return (a[..., :, None] > b[..., None, :]).mean((-2, -1))

    expected = reference([ours], iqm)
    assert (abs(statistics.iqm_interval(ours) - expected) < 0.08 * np.ptp(expected, axis=0)).all()
    _, interval = statistics.improvement(ours[:, 0], theirs)
    np.testing.assert_allclose(interval, reference([ours[:, 0], theirs], wins), atol=0.03)


def test_groups_are_ranked_named_and_compared():
    for seed, slope in enumerate([1, 2, 3, 100]):
        make_run(f"runs/a{seed}", seed=seed, slope=slope, algo__lr=0.1, threads=1 + seed)
        make_run(f"runs/b{seed}", seed=seed, slope=3, algo__lr=0.2, name=f"b{seed}")
    make_run("runs/deep/er/c", slope=0.5, algo__name="sac", algo__tau=0.1)
    env = only_env()
    first, second, third = env["groups"]
    assert list(scores(env)) == ["ppo algo.lr=0.2", "ppo algo.lr=0.1", "sac"]
    assert (second["iqm"], second["mean"]) == (250, 2650)
    assert second["beats_first"] == (0 + 0 + 0.5 + 1) / 4
    assert (first["iqm_ci95"], third["iqm_ci95"]) == ((300, 300), None)
    assert third["settings"] == {"algo.name": "sac", "algo.tau": "0.1"}
    pairs = {(pair["group"], pair["other"]): pair["probability"] for pair in env["pairs"]}
    assert pairs[first["label"], second["label"]] == 0.625
    assert not env["unequal_budgets"]
    curves = {(curve["metric"], curve["axis"]): curve for curve in second["curves"]}
    by_step, by_time = curves["eval/return", "steps"], curves["eval/return", "seconds"]
    assert (by_step["x"], by_time["x"]) == ([20, 40, 60, 80, 100], [2, 4, 6, 8, 10])
    assert by_step["iqm"] == by_time["iqm"] == [50, 100, 150, 200, 250]
    assert (by_step["low"][-1], by_step["high"][-1]) == pytest.approx(second["iqm_ci95"])


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0.123456789, 0.5], ["ppo algo.x=0.1235", "ppo algo.x=0.5"]),
        ([0.99991, 0.99992], ["ppo algo.x=0.99991", "ppo algo.x=0.99992"]),
        ([[64, 64], None], ["ppo algo.x=[64,64]", "ppo algo.x=null"]),
        ([1, 1.0], ["ppo"]),
    ],
)
def test_labels_are_short_but_distinct(values, labels):
    for seed, value in enumerate(values):
        make_run(f"runs/{seed}", seed=seed, algo__x=value)
    assert list(scores(only_env())) == labels


def test_jobs_of_a_sweep_that_have_not_started_are_shown():
    make_run("runs/0")
    SweepFolder(Path("runs")).write(StoredSweep([StoredJob([], {}, [], {})] * 2, {}))
    (waiting,) = report("runs")["ungrouped"]
    assert (waiting["path"], waiting["note"]) == ("runs/1", "has not started")


def test_envs_are_never_compared_with_each_other():
    make_run("runs/0")
    make_run("runs/1", env__id="Other-v0")
    envs = report("runs")["envs"]
    assert [(env["env"], env["pairs"]) for env in envs] == [("Toy-v0", []), ("Other-v0", [])]


def test_ignored_settings_do_not_part_runs():
    for seed in range(2):
        make_run(f"runs/{seed}", seed=seed, env__kwargs__map=f"map{seed}")
    assert len(only_env()["groups"]) == 2
    assert scores(only_env(ignore=["env.kwargs"])) == {"ppo": [100, 100]}


def test_a_seed_counts_once_unless_circumstances_tell_its_runs_apart():
    make_run("runs/0", logged=40, name="old")
    make_run("runs/1", name="old")
    make_run("runs/2", name="new", slope=2)
    Path("link").symlink_to("runs")
    Path("runs/loop").symlink_to("..")
    env = only_env("runs", "link", "runs/1")
    assert scores(env) == {"ppo name=new": [200], "ppo name=old": [100]}
    assert [run["note"] for run in env["groups"][1]["runs"]] == ["repeats a seed", ""]


def test_unequal_budgets_are_flagged_and_compared_at_a_common_step():
    make_run("runs/short", steps=50, slope=2)
    make_run("runs/long", steps=200)
    make_run("runs/long, under way", steps=200, logged=70, seed=1)
    env = only_env()
    assert (env["unequal_budgets"], env["step"], env["metric"]) == (True, 50, "eval/return")
    assert scores(env) == {"ppo steps=50": [100], "ppo steps=200": [50, 50]}
    assert "50 to 200 steps" in env["warnings"][0]
    assert scores(only_env(step="final")) == {"ppo steps=200": [200], "ppo steps=50": [100]}
    assert scores(only_env(step=120)) == {"ppo steps=200": [120], "ppo steps=50": []}


def test_training_returns_stand_in_when_evaluations_come_too_late():
    make_run("runs/short", steps=100, slope=2, every=1000)
    make_run("runs/long", steps=200, every=1000)
    env = only_env()
    assert env["metric"] == "train/return"
    assert scores(env) == {"ppo steps=100": [(95 + 100) / 2], "ppo steps=200": [(95 + 100) / 4]}
    assert any("training returns" in warning for warning in env["warnings"])


def test_runs_under_way_are_compared_as_far_as_all_have_come():
    make_run("runs/0", logged=40)
    make_run("runs/1", logged=80, seed=1)
    make_run("runs/2", logged=0, seed=2)
    assert scores(only_env()) == {"ppo": [40, 40]}


def test_every_kind_of_broken_run_is_shown(capsys):
    make_run("runs/0")
    make_run("runs/1", seed=1, logged=60, failure="ValueError: boom")
    with (make_run("runs/2", seed=2, logged=30) / "metrics.jsonl").open("a") as file:
        file.write('{"step": 35, "seconds": 3.5, "loss/value": NaN}\n{"step": 40, "seco')
    Path("runs/3").mkdir()
    Path("runs/3/failure.txt").write_text("No such env")
    (make_run("runs/4") / "config.yaml").write_text("a: [")
    (make_run("runs/5") / "result.json").write_text('{"steps": "many"}')
    (make_run("runs/6") / "config.yaml").write_text("&a {a: *a}")
    Path("runs/configs").mkdir()
    Path("runs/configs/config.yaml").write_text("not: a run")
    made = report("runs")
    (group,) = made["envs"][0]["groups"]
    assert [(run["status"], run["steps"], run["score"]) for run in group["runs"]] == [
        ("finished", 100, 100),
        ("failed", 60, None),
        ("unfinished", 35, None),
    ]
    assert [run["status"] for run in made["ungrouped"]] == ["failed", *["damaged"] * 3]
    assert main(["report", "runs"]) == 0
    shown = capsys.readouterr().out
    assert "1 finished, 1 unfinished, 2 failed, 3 damaged" in shown
    assert "runs/1: failed at step 60; ValueError: boom" in shown
    assert "1 of 3" in shown
    assert "No such env" in Path("outputs/report.html").read_text()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_stands_alone(capsys):
    markup, formula = '"><img src=x onerror=alert(1)>${oc.env:HOME}', "=1+1"
    for seed in range(2):
        make_run(f"@runs/<i>{seed}", seed=seed, env__id=formula, env__kwargs__x=markup)
        make_run(f"@runs/\x1b[2J{seed}", seed=seed, env__id=formula, env__kwargs__x=-1, slope=-1)
    make_run("@runs/bad", env__id=formula, failure="<script>\x1b[2J", algo___target_="os.abort")
    assert main(["report", "@runs", "out=a b/r.html"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    page = Page("a b/r.html")
    assert markup in page.text
    assert not {"img", "script", "i", "link"} & set(page.tags)
    assert all(v.startswith("#") for k, v in page.attributes if k.endswith(("href", "src")))
    assert page.tags.count("figure") == 4
    assert ("class", "band rank2") in page.attributes
    tables = {}
    for name in "groups", "runs", "curves":
        with open(f"a b/r.{name}.csv", newline="", encoding="utf-8") as file:
            tables[name] = list(csv.DictReader(file))
        assert {row["env"] for row in tables[name]} == {"'=1+1"}
    assert [(row["iqm"], row["env.kwargs.x"]) for row in tables["groups"]][:2] == [
        ("100.0", markup),
        ("-100.0", "-1"),
    ]
    assert all(row["path"].startswith("'@runs") for row in tables["runs"])


def test_another_metric():
    make_run("runs/0")
    assert scores(only_env(metric="loss/value")) == {"ppo": [pytest.approx((1 / 95 + 1 / 100) / 2)]}


def test_a_long_log_is_averaged_to_a_hundred_points():
    make_run("runs/0", steps=5000)
    curve = next(c for c in only_env()["groups"][0]["curves"] if c["metric"] == "train/return")
    assert len(curve["x"]) == 100
    np.testing.assert_allclose(curve["iqm"], np.array(curve["x"]) / 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["empty"], "no run under empty"),
        (["runs/0/config.yaml"], "no folder"),
        (["runs", "metric=loss/valeu"], "Did you mean loss/value?"),
        (["runs", "metric=step"], "is an axis"),
        (["runs", "ignore=algo.nam"], "Did you mean algo.name?"),
        (["runs", "step=-1"], "step=-1 is not valid"),
        (["runs", "stpe=5"], "Did you mean step?"),
        (["runs", "out=runs/0/config.yaml"], "ends in .html"),
    ],
)
def test_bad_input(capsys, words, message):
    make_run("runs/0")
    Path("empty").mkdir()
    assert main(["report", *words]) == 2
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()


def test_only_the_page_needs_the_extra(monkeypatch, capsys):
    make_run("runs/0")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["report", "runs"]) == 0
    assert "report extra" in capsys.readouterr().err
    assert {path.suffix for path in Path("outputs").iterdir()} == {".csv"}
    with pytest.raises(UsageError, match="report extra"):
        report("runs", out="page.html")


def test_real_runs_are_reported_without_torch(train):
    settings = "algo=a2c env=CartPole steps=200 log.every=50"
    runs = [train(settings, seed=seed, out=f"runs/{seed}") for seed in range(2)]
    command = [sys.executable, "-X", "importtime", "-m", "rlcli", "report", "runs", "--json"]
    done = subprocess.run([*command, "out=r.html"], capture_output=True, text=True, check=True)
    (env,) = json.loads(done.stdout)["envs"]
    assert scores(env) == {"a2c": [run.result["return_mean"] for run in runs]}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in imported
    assert not {"torch", "gymnasium"} & imported


def test_runs_with_other_code_or_resumed_with_other_settings_are_kept_apart():
    def resumed(step, code="a", **changes):
        named = {key.replace("__", "."): pair for key, pair in changes.items()}
        before, after = ({key: pair[side] for key, pair in named.items()} for side in (0, 1))
        return {"step": step, "before": before, "changes": after, "code": {"env": code}}

    origins = [
        ("a", []),
        ("a", [resumed(40, steps=(60, 100), log__every=(1, 2), threads=(1, 2))]),
        ("a", [resumed(0, algo__lr=(0.3, 0.1))]),
        ("a", [resumed(40, algo__lr=(0.3, 0.1))]),
        ("a", [resumed(40, code="b")]),
        ("b", []),
    ]
    for seed, (code, resumes) in enumerate(origins):
        origin = {"code": {"env": code}, "resumes": resumes}
        run = make_run(f"runs/{seed}", seed=seed, algo__lr=0.1)
        (run / "origin.json").write_text(json.dumps(origin))
    assert {label: len(found) for label, found in scores(only_env()).items()} == {
        "ppo algo.lr=0.1 code.env=a": 3,
        "ppo algo.lr=0.3, then 0.1 from step 40 code.env=a": 1,
        "ppo algo.lr=0.1 code.env=a, then b from step 40": 1,
        "ppo algo.lr=0.1 code.env=b": 1,
    }
    assert len(only_env(ignore=["code", "algo.lr"])["groups"]) == 1


def sparse(path):
    with path.open("wb") as file:
        file.truncate(10**11)


def bomb(template):
    levels = (f"k{n}: &k{n} {template.replace('X', f'*k{n - 1}')}" for n in range(1, 40))
    return "\n".join(["k0: &k0 {a: b}", *levels])


FILES = ["config.yaml", "metrics.jsonl", "result.json", "origin.json", "failure.txt"]
TRAPS = {
    "fifo": lambda path: os.mkfifo(path),
    "device": lambda path: path.symlink_to("/dev/zero"),
    "link": lambda path: path.symlink_to(Path("..", "sound", path.name)),
    "huge": sparse,
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_run_with_a_special_or_huge_file_is_damaged(trap):
    make_run("runs/sound")
    for name in FILES:
        run = make_run(f"runs/{name}", logged=40)
        (run / name).unlink(missing_ok=True)
        TRAPS[trap](run / name)
    made = report("runs")
    assert scores(made["envs"][0]) == {"ppo": [100]}
    assert [run["status"] for run in made["ungrouped"]] == ["damaged"] * len(FILES)
    assert all(Path(run["path"]).name in run["note"] for run in made["ungrouped"])


@pytest.mark.parametrize(
    "text",
    [bomb("[X, X]"), bomb("{<<: [X, X]}"), "a: &a [*a]", "a: " + "[" * 10**6],
    ids=["aliases", "merges", "recursive", "nested"],
)
def test_a_config_that_explodes_is_damaged_and_a_modest_alias_is_not(text):
    for name, addition in ("bad", text), ("modest", "x: &x [1, 2]\ny: *x"):
        with (make_run(f"runs/{name}") / "config.yaml").open("a") as file:
            file.write(addition)
    made = report("runs")
    assert scores(made["envs"][0]) == {"ppo": [100]}
    assert [(run["path"], run["status"]) for run in made["ungrouped"]] == [("runs/bad", "damaged")]


def test_links_lead_to_runs_but_not_out_of_them():
    make_run("private/0", seed=1)
    make_run("elsewhere/0", seed=2)
    make_run("runs/sweep/0")
    SweepFolder(Path("runs/sweep")).write(StoredSweep([StoredJob([], {}, [], {})] * 2, {}))
    Path("runs/sweep/1").symlink_to("../../private/0")
    Path("runs/sweep/0/more").symlink_to("../../../private")
    Path("runs/up").symlink_to("..")
    Path("runs/chosen").symlink_to("../elsewhere")
    made = report("runs")
    assert [run["seed"] for run in made["envs"][0]["groups"][0]["runs"]] == [2, 0]
    assert [(run["path"], run["status"]) for run in made["ungrouped"]] == [
        ("runs/sweep/1", "damaged")
    ]


@pytest.mark.parametrize(("slope", "tick"), [(-17_668.1, "1M"), (-6.5e-7, "e\N{MINUS SIGN}05")])
def test_returns_of_any_size_have_short_ticks_inside_the_chart(slope, tick):
    make_run("runs/0", slope=slope, preset=None)
    make_run("runs/1", slope=slope / 2, preset="general")
    (env,) = report("runs", out="report.html")["envs"]
    assert [group["label"] for group in env["groups"]] == ["ppo preset=general", "ppo preset=none"]
    page = Path("report.html").read_text("utf-8")
    labels = re.findall(r'text-anchor: end" x="([\d.]+)"[^>]*>([^<]+)<', page)
    assert any(text.endswith(tick) for _, text in labels)
    assert all(float(right) > 5 * len(text) for right, text in labels)
