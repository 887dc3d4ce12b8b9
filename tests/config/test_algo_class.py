"""`algo=` given a class."""

import subprocess
import sys
from dataclasses import field

import pytest
from run_tools import small

import rlcli
from rlcli.algos import A2C, SAC, ActorCritic, OffPolicy
from rlcli.config.composer import Composer
from rlcli.config.writing import from_python


class Bold(SAC):
    class Settings(SAC.Settings):
        boldness: float
        layers: list[int] = field(default_factory=lambda: [1, 2])
        tau: float = 0.25


class Bolder(Bold):
    pass


class FromRollouts(ActorCritic):
    Settings = A2C.Settings


class FromReplay(OffPolicy):
    Settings = SAC.Settings


def algo_settings(algo, *words):
    overrides = from_python({"algo": algo, "env": "Pendulum", "preset": "none"}, words)
    return Composer().job(overrides).config["algo"]


def test_a_class_starts_from_its_nearest_bases_file_and_adds_its_own_defaults():
    own = {"name": "Bolder", "_target_": f"{__name__}.Bolder", "layers": [1, 2], "tau": 0.25}
    expected = algo_settings("sac") | own | {"boldness": 3}
    assert algo_settings(Bolder, "algo.boldness=3") == expected
    assert algo_settings(Bolder, "algo.boldness=3", "algo.tau=0.5")["tau"] == 0.5
    assert algo_settings(FromRollouts).keys() == algo_settings("a2c").keys()
    assert {"buffer_size"} == algo_settings(FromReplay).keys() & {"buffer_size", "temperature"}


def test_a_built_in_class_gets_its_presets():
    job = Composer().job(from_python({"algo": A2C, "env": "CartPole"}))
    assert (job.config["algo"]["name"], job.config["preset"]) == ("a2c", "a2c_CartPole")


def test_a_class_that_cannot_be_used_is_refused():
    class Local(SAC):
        pass

    for algo, words, message in [
        (Local, [], "Local cannot be imported by its name"),
        (type("Made", (SAC,), {}), [], "Made cannot be imported by its name"),
        (dict, [], "builtins.dict is not a subclass"),
        ("nowhere.Algo", [], "algo=nowhere.Algo cannot be imported"),
        (Bold, [], "algo.boldness has no default"),
        (Bold, ["algo.boldnes=1"], "Did you mean algo.boldness"),
    ]:
        with pytest.raises(rlcli.UsageError, match=message):
            algo_settings(algo, *words)


def test_a_class_in_a_script_trains_and_resumes():
    words = [word for word in small("a2c") if not word.startswith("algo=")]
    script = f"""if True:
        import rlcli
        from rlcli.algos import A2C

        class Mine(A2C):
            class Settings(A2C.Settings):
                bonus: float = 1.0
                other: int = 5

        run = rlcli.train({words}, "algo.bonus=2", algo=Mine, quiet=True)
        run = rlcli.resume(run, steps=120, quiet=True)
        algo = run.config["algo"]
        print(algo["name"], algo["bonus"], algo["other"], run.result["steps"])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["Mine", "2", "5", "120"], done.stderr
