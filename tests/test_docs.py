"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from fql_trainer.cli.main import main
from fql_trainer.runs.choice import Decision
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
#: Added to each training command, so that it takes seconds.
SMALL = ["trainer.steps=20", "model.hidden=[16]", "logger=none", "device=cpu"]


def run_commands(block, keys):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("keys=("):
            keys[:] = shlex.split(line[6:-1])
        else:
            words = shlex.split(line.replace('"${keys[@]}"', shlex.join(keys)), comments=True)[1:]
            training = "=" in words[0] or words[0] in ("-m", "tune")
            small = [key for key in SMALL if key != "trainer.steps=20" or "trainer.steps=0" not in words]
            words += small * training + ["--steps", "5"] * (words[0] in ("rank", "tune"))
            words = [re.sub(r"online_steps=\d+", "online_steps=5", word) for word in words]
            words = ["10" if word == "1000" else word.replace("eval.episodes=200", "eval.episodes=2") for word in words]
            words += ["env.behaviour.episodes=2", *["eval.episodes=1"] * training] * ("env=pendulum" in words)
            assert main(words) == 0, line


def run_pages(*pages):
    """Every Python block, and every shell block that calls the program `fql-trainer`."""
    keys = []
    for page in pages:
        for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
            if saved_as := re.match(r"# (\w+\.py)\n", block):
                Path(saved_as[1]).write_text(block)
            if language == "python":
                exec(block.replace("trainer.steps=200", "trainer.steps=20"), {"__name__": "__main__"})
            elif language != "text" and "fql-trainer " in block:
                run_commands(block, keys)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL")
def test_the_examples_run(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    run_pages(
        *(
            f"{name}.md"
            for name in [
                "logs",
                "data",
                "python",
                "extending",
                "teams",
                "resuming",
                "deployment",
                "online",
                "cameras",
                "mixtures",
            ]
        )
    )
    assert len(list(tmp_path.glob("outputs/*/*/policy.safetensors"))) == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "printed", "written"),
    [
        ("benchmark", "algo.alpha=10   3 finished", "outputs/pendulum/figures/eval_return_mean.pdf"),
        ("controller-log", "In 10 pairs of episodes", "boiler/report.html"),
        ("camera", "Reached the target", "outputs/second/policy.safetensors"),
    ],
)
def test_a_tutorial_runs_by_itself(page, printed, written, tmp_path, capsys, monkeypatch):
    def promising(ranking, advice):
        """So short a training shows no gain."""
        run = str(next(iter(ranking.runs)))
        return Decision(verdict="promising", chosen=run, reason="", shortlist=[run])

    monkeypatch.setattr("fql_trainer.tuning.tune.by_estimates", promising)
    monkeypatch.syspath_prepend(tmp_path)
    run_pages(f"tutorials/{page}.md")
    assert printed in capsys.readouterr().out
    assert (tmp_path / written).is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{file}#{anchor}")
    assert broken == []
