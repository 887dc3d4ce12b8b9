"""The README and the manual, run and checked as they are written.

Each page is played from top to bottom in an empty folder, as its reader would. A block whose
opening comments hold a path is that file; the other `python`, `sh` and `console` blocks are run.
"""

import glob
import re
import shlex
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
from run_tools import Command

import rlcli
from rlcli.cli import COMMANDS
from rlcli.config.composer import Composer
from rlcli.exports import ExportOptions
from rlcli.reports import ReportOptions
from rlcli.run.record import RecordOptions
from rlcli.run.score import EvalOptions
from rlcli.settings import dotted
from rlcli.tune.search import Options as TuneOptions

ROOT = Path(__file__).resolve().parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

SHORT_RUN = {"steps": 64, "compile": False, "threads": 1, "eval.episodes": 1}
SHORTENED = {
    "train": SHORT_RUN,
    "tune": SHORT_RUN | {"trials": 1, "confirm": 1, "seeds": 1, "workers": 1},
    "resume": {"steps": 2 * SHORT_RUN["steps"]},
    "eval": {"episodes": 2},
    "record": {"episodes": 3},
}

# What is left out, and why. Such an rlcli command is composed, which starts and contacts nothing.
ONLY_COMPOSED = {
    r"hydra/launcher=submitit_slurm": "needs a Slurm cluster",
    r"hydra/launcher=ray": "would connect to a Ray cluster",
    r"env=sims:": "needs simulators that are no dependency",
    r"device=(cuda|\d)": "needs a GPU",
}
# Of these, the script, target or extras that they name must exist.
OTHER_PROGRAMS = {
    r"python benchmarks/": "takes minutes, and rewrites the docs",
    r"python3 -m venv |pip install |make ": "installs from the network",
}
PLAYED_ELSEWHERE = {"extending.md": "test_extending.py also checks what its example learns"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def text_of(page):
    return page.read_text("utf-8")


def prose(page):
    return BLOCK.sub("", text_of(page))


def quoted(page):
    """What the page sets as code outside its blocks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def is_among(patterns, line):
    return any(re.search(pattern, line) for pattern in patterns)


def commands_in(language, block):
    """Each command of a shell block, with the output that it is shown to give."""
    block = block.replace("\\\n", " ")
    if language == "console":
        return [entry.partition("\n")[::2] for entry in re.split(r"(?m)^\$ ", block)[1:]]
    return [(line, "") for line in block.splitlines() if shlex.split(line, comments=True)]


def shortened(command, words):
    changes = {key: str(value).lower() for key, value in SHORTENED.get(command, {}).items()}
    if "-m" in words:
        changes["seed"] = "0"
    if any(word.startswith("demos=") for word in words):
        changes["imitation.max_updates"] = "20"
    kept = [word for word in words if word.partition("=")[0] not in changes]
    return [*kept, *(f"{key}={value}" for key, value in changes.items())]


def play_command(cli, line, shown):
    program, command, *words = shlex.split(line, comments=True)
    if program != "rlcli":
        assert is_among(OTHER_PROGRAMS, line), f"No rule says how to check: {line}"
    elif shown.startswith("rlcli: "):
        assert cli(command, *words, status=2).stderr == shown
    elif is_among(ONLY_COMPOSED, line):
        cli(command, *words, "--cfg", "all")
    elif "--cfg" in words:
        cli(command, *words)
    else:
        if "-m" in words:  # shortening takes the seeds out
            cli(command, *words, "--cfg", "job")
        expanded = [path for word in words for path in sorted(glob.glob(word)) or [word]]
        Command(command, *shortened(command, expanded)).ends(0)


@pytest.fixture
def short_python_runs(monkeypatch):
    """An example that sets its own `steps` is short already, and may depend on them."""
    train = rlcli.train
    monkeypatch.setattr(rlcli, "train", lambda *a, **settings: train(*a, **SHORT_RUN | settings))


@each([page for page in PAGES if page.name not in PLAYED_ELSEWHERE])
@pytest.mark.usefixtures("short_python_runs")
@pytest.mark.slow(unless="(README|commands|demos|from-sb3|goals).md")
def test_the_examples_run(page, cli):
    names = {}
    for language, block in BLOCK.findall(text_of(page)):
        if file := re.match(r"(?:# @.*\n)?# ([\w/]+\.(?:py|yaml))\b", block):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(block, "utf-8")
        elif language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language in ("sh", "console", ""):
            for line, shown in commands_in(language, block):
                play_command(cli, line, shown)
        else:
            assert language == "text", f"Open this block with its file's path:\n{block}"


@each(PAGES)
def test_the_commands_in_the_text_exist_and_compose(page, cli):
    for line in quoted(page):
        if found := re.match(r"rlcli ([a-z]+)", line):
            assert found[1] in COMMANDS
            has_placeholder = re.search(r"\b[A-Z]{3,}\b", line)
            if line.startswith("rlcli train ") and "env=" in line and not has_placeholder:
                cli(*shlex.split(line)[1:], "--cfg", "job")


@each(PAGES)
def test_the_scripts_targets_and_extras_exist(page):
    text = text_of(page)
    project = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]
    for script in re.findall(r"python ([\w/-]+\.py)", text):
        assert (ROOT / script).exists()
    for target in re.findall(r"(?m)(?:^|`)make ([\w-]+)(?:`|$| +#)", text):
        assert f"\n{target}:" in text_of(ROOT / "Makefile")
    for extras in re.findall(r'pip install "\.\[(.*?)\]"', text):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


def test_the_settings_in_the_text_exist():
    composer = Composer()
    choices = [f"{group}={name}" for group in ("algo", "head") for name in composer.options(group)]
    drafts = [composer.draft([choice, "env=CartPole", "preset=none"]) for choice in choices]
    known = {key for draft in drafts for key in dotted.flatten(draft.config)}
    known |= {".".join(key.split(".")[:2]) for key in known} | {"env.kwargs", "eval.env"}
    for page in PAGES:
        named = re.findall(r"`'?((?:algo|head|encoder|env|eval|checkpoint|log)\.\w+)", prose(page))
        assert set(named) - known <= {"env.step"}, page.name  # that one is Gymnasium's method


def test_every_command_has_a_section_with_its_arguments():
    sections = dict(re.findall(r"(?ms)^## (\w+)\n(.*?)(?=^## )", text_of(DOCS / "commands.md")))
    assert sections.keys() == COMMANDS.keys()
    options = {
        "eval": EvalOptions,
        "export": ExportOptions,
        "record": RecordOptions,
        "report": ReportOptions,
        "tune": TuneOptions,
    }
    for command, section in options.items():
        first_cells = "".join(re.findall(r"(?m)^\| [^|]*", sections[command]))
        listed = set(re.findall(r"`(\w+)`", first_cells))
        taken = {field.name for field in fields(section)}
        assert listed == taken | ({"out", "name"} if command == "tune" else set())


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(README)] == []


@each(PAGES)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
