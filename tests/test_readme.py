import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text()


def test_the_commands_on_the_first_screen_run(cli):
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"^rlcli (.*)", README, re.M)
    ]
    shortened = {"train": ["steps=256", "eval.episodes=1"], "resume": ["steps=512"]}
    for command, *words in commands:
        kept = [word for word in words if not word.startswith("steps=")]
        cli(command, *kept, *shortened.get(command, []))
    assert list(Path("outputs/first").glob("*.onnx"))
    assert Path("outputs/report.html").exists()


def test_every_page_is_listed_and_every_link_leads_somewhere():
    pages = sorted((ROOT / "docs").glob("*.md"))
    assert all(f"(docs/{page.name})" in README for page in pages)
    for page in ROOT / "README.md", *pages:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
