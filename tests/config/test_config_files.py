"""No file or value in a user's config folder is silently ignored or misread."""

import math
import random
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_dir
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from run_tools import small

import rlcli
from rlcli.cli.main import main
from rlcli.config import composer
from rlcli.config.composer import Composer
from rlcli.config.grid import expand
from rlcli.config.lookup import CONFIGS
from rlcli.config.space import Choice, find_space, read_space
from rlcli.config.yaml_reader import read_yaml

BASE = "defaults: [config, _self_]\n"
PRESET = "# @package _global_\nsteps: 77\n"


def write(files):
    for path, text in files.items():
        Path("conf", path).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", path).write_text(text, "utf-8")


def composed(files, words="env=CartPole"):
    write(files)
    name = "mine" if {"mine.yaml", "mine.yml"} & files.keys() else "config"
    return Composer(["conf"], name).job(words.split()).config


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "defaults",
    [
        "[_self_, config, override algo: sac]",
        "[config, override algo: sac]",
        "[override algo: sac, _self_, config]",
        "[_self_, base]",
        "[_self_, base.yml]",
        "[seeded, _self_, base]",
    ],
)
def test_a_files_values_beat_rlclis_wherever_self_stands(defaults):
    files = {
        "mine.yaml": f"defaults: {defaults}\nsteps: 77\nalgo: {{lr: 0.5}}",
        "base.yml": "defaults: [_self_, config, override algo: sac]",
        "seeded.yaml": "seed: 3",
    }
    config = composed(files, "env=Pendulum")
    assert (config["steps"], config["algo"]["name"], config["algo"]["lr"]) == (77, "sac", 0.5)
    assert config["seed"] == (3 if "seeded" in defaults else 0)


def test_the_same_holds_in_a_group_and_in_a_preset():
    files = {
        "algo/hasty.yaml": "defaults: [_self_, sac]\nlr: 0.5",
        "preset/short.yaml": f"{PRESET}defaults: [_self_, sac_Pendulum]",
    }
    assert composed(files, "env=Pendulum algo=hasty")["algo"]["lr"] == 0.5
    assert composed(files, "env=Pendulum algo=sac preset=short")["steps"] == 77


def test_among_the_users_own_files_the_later_one_wins():
    files = {"mine.yaml": "defaults: [config, _self_, late]\nsteps: 5", "late.yaml": "steps: 6"}
    assert composed(files)["steps"] == 6
    files["site/big.yml"] = PRESET
    assert composed(files, "env=CartPole +site=big")["steps"] == 77


@pytest.mark.parametrize(
    ("file", "env"),
    [
        ("a2c_Acrobot-v1.yaml", "Acrobot"),
        ("a2c_Acrobot-v1.yaml", "Acrobot-v1"),
        ("a2c_cartpole.yaml", "CartPole"),
        ("a2c_CartPole.yaml", "cartpole"),
        ("A2C-CartPole.YML", "CartPole-v0"),
        ("a2c_Walk.yml", "run_envs:Walk"),
        ("a2c_run_envs-Walk.yaml", "run_envs:Walk"),
        ("a2c_CartPole.yaml", "phys2d/CartPole-v1"),
        ("a2c_mujoco.yaml", "Hopper"),
    ],
)
def test_a_preset_applies_however_its_name_is_spelled(file, env):
    config = composed({f"preset/{file}": PRESET}, f"algo=a2c env={env}")
    assert (config["preset"], config["steps"]) == (Path(file).stem, 77)


@pytest.mark.parametrize("file", ["a2c_Acrobat.yaml", "a2c_Acrobot-v0.yaml", "Acrobot.yaml"])
def test_a_preset_that_is_nearly_for_this_env_is_named(file, capsys):
    files = {f"preset/{name}": PRESET for name in (file, "ppo_Acrobot.yaml", "fast.yaml")}
    assert composed(files, "algo=a2c env=Acrobot")["preset"] == "a2c_Acrobot"
    (said,) = capsys.readouterr().err.splitlines()
    assert f"{file} is not applied. Name it a2c_Acrobot.yaml" in said


def test_a_file_may_name_its_preset():
    files = {"preset/fast.yaml": "steps: 77", "mine.yaml": f"{BASE}preset: fast"}
    assert composed(files)["steps"] == 77
    assert composed(files, "env=CartPole preset=auto")["preset"] == "ppo_CartPole"
    for text in f"{BASE}preset: none", "defaults: [config, override preset: null]":
        config = composed({"mine.yaml": text})
        assert (config["preset"], config["steps"]) == (None, 100_000)


def test_yml_works_wherever_yaml_does(capsys):
    files = {
        "mine.yml": f"{BASE}seed: 4",
        "env/Moon.yml": "id: Pendulum\nkwargs: {g: 1.6}",
        "algo/hasty.yml": "# In a hurry.\ndefaults: [sac, _self_]\nlr: 0.5",
        "preset/fast.yml": PRESET,
        "space/Hasty.yml": "algo.lr: [0.1, 3e-4]",
    }
    write(files)
    words = "-cd conf -cn mine.yml env=moon algo=hasty preset=fast.yml --cfg job"
    assert main(["train", *words.split()]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["seed"], config["steps"], config["algo"]["lr"]) == (4, 77, 0.5)
    assert config["env"]["kwargs"] == {"g": 1.6}
    assert read_space(find_space("hasty", ["conf"])) == {"algo.lr": Choice([0.1, 3e-4])}
    assert main(["list", "--config-dir", "conf"]) == 0
    assert "hasty          In a hurry." in capsys.readouterr().out


@pytest.mark.parametrize(
    "header",
    [
        "# Mine.\n# @package _global_",
        "# @author Jane Doe\n\n#@package _global_",
        f"# {'long ' * 200}\n# @package _global_ # for all keys",
        "%YAML 1.1\n--- # @package _global_",
    ],
)
def test_the_package_header_may_follow_comments(header):
    for group in "preset", "+site":
        files = {f"{group.lstrip('+')}/a.yaml": f"{header}\nsteps: 77"}
        assert composed(files, f"env=CartPole {group}=a")["steps"] == 77


def test_dotted_keys_nest_except_within_an_envs_arguments():
    text = (
        "algo.lr: 0.01\nalgo:\n  gamma: 0.5\nenv.kwargs.g: 2\nenv: {kwargs: {map: {a.b: 1, 2: c}}}"
    )
    config = composed({"mine.yaml": BASE + text})
    assert (config["algo"]["lr"], config["algo"]["gamma"]) == (0.01, 0.5)
    assert config["env"]["kwargs"] == {"g": 2, "map": {"a.b": 1, 2: "c"}}


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("010", 10),
        ("08", 8),
        ("1_000", 1000),
        ("0x10", 16),
        ("1e5", 1e5),
        ("-.5E3", -500.0),
        ("!!float 3e-4", 3e-4),
        ("!!str 010", "010"),
        ("'010'", "010"),
        (".inf", math.inf),
        ("1:30", "1:30"),
        ("1:30.5", "1:30.5"),
        ("2024-01-31", "2024-01-31"),
        ("'off'", "off"),
        ("False", False),
        ("yes", True),
        ("off", False),
        ("~", None),
        ("None", None),
        ("'None'", "None"),
        ("{on: 1, no: 2}", {"on": 1, "no": 2}),
        ("[&a {b: 1, c: 1}, {<<: *a, c: 2}]", [{"b": 1, "c": 1}, {"b": 1, "c": 2}]),
    ],
)
def test_a_value_is_what_it_looks_like(text, meant):
    write({"a.yaml": f"env:\n  kwargs:\n    x: {text}"})
    assert repr(read_yaml(Path("conf/a.yaml"))["env"]["kwargs"]["x"]) == repr(meant)


def test_a_file_names_its_envs_as_the_command_line_does():
    text = "env: Pendulum\nenv.num_envs: 2\neval.env: Acrobot"
    config = composed({"mine.yaml": BASE + text}, "")
    assert (config["env"]["id"], config["env"]["num_envs"]) == ("Pendulum", 2)
    assert config["eval"]["env"] == {"id": "Acrobot"}


def test_a_groups_own_keys_are_not_taken_for_top_level_ones():
    config = composed({"encoder/e.yaml": "out: 64\nhead: mlp\nlog:"}, "env=CartPole encoder=e")
    assert config["encoder"] == {"out": 64, "head": "mlp", "log": None}


def test_printed_settings_work_as_an_experiment_file():
    printed = Composer().job(["algo=sac", "env=Pendulum"]).config
    assert composed({"mine.yaml": yaml.safe_dump(printed)}, "") == printed | {"preset": None}


def test_a_settings_type_decides_what_a_word_means():
    text = "seed: 010\nname: 007\nout: no\ncompile: off\nenv: {normalize_obs: yes}\nlog:\n"
    config = composed({"mine.yaml": BASE + text})
    assert (config["seed"], config["name"], config["out"]) == (10, "007", "no")
    assert (config["compile"], config["env"]["normalize_obs"]) == (False, True)
    assert config["log"] == {"every": "auto", "trackers": []}


_DATA = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab 1:#-")


@given(st.dictionaries(st.sampled_from("abc"), st.lists(_DATA, max_size=3)))
def test_what_pyyaml_writes_is_read_back(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "dumped.yaml"
    path.write_text(yaml.safe_dump(data))
    assert repr(read_yaml(path)) == repr(dict(sorted(data.items())))


def test_a_value_that_a_file_gives_a_custom_encoder_is_kept_even_if_it_is_the_stock_one():
    config = composed({"mine.yaml": f"{BASE}encoder: {{_target_: my.Net, cnn_features: 512}}"})
    assert config["encoder"] == {"_target_": "my.Net", "cnn_features": 512}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"mine.yaml": f"{BASE}algo.lr: 1\nalgo: {{lr: 2}}"}, "line 3: duplicate key lr"),
        ({"mine.yaml": f"{BASE}env.kwargs: {{g:1.6}}"}, "write g:1.6 as key: value"),
        ({"mine.yaml": f"{BASE}env.kwargs.level: ???"}, "env.kwargs.level has no default"),
        ({"mine.yaml": f"{BASE}max_time: 1:30"}, "max_time=1:30 is not valid"),
        ({"mine.yaml": f"{BASE}algo: sac\nalgo.lr: 1"}, "override algo: sac"),
        ({"mine.yaml": f"{BASE}algo.name: sac"}, "override algo: sac"),
        ({"mine.yaml": f"{BASE}hydra.job.env_set: {{A: b}}"}, "hydra.job.env_set have no effect"),
        ({"mine.yaml": f"{BASE}out: ~nobody_here/x"}, "out=~nobody_here/x starts with"),
        ({"mine.yaml": f"{BASE}---\nsteps: 5"}, "mine.yaml.*single document"),
        ({"mine.yaml": "steps=5"}, "mine.yaml.*key: value"),
        ({"mine.yaml": "defaults: [config, mine]"}, "includes itself"),
        ({"mine.yaml": BASE, "mine.yml": BASE}, "mine.yml have the same name"),
        ({"preset/ppo_cartpole.yml": "", "preset/ppo-CartPole.yaml": ""}, "have the same name"),
        ({"preset/ppo_CartPole.yaml.txt": PRESET}, r"Save it as preset/ppo_CartPole\.yaml"),
        ({"presets/ppo_CartPole.yaml": PRESET}, r"Save it as preset/ppo_CartPole\.yaml"),
        ({"algo/PPO.yml": "lr: 1"}, "PPO.yml would go unread"),
        ({"algo/shared/agent.yaml": "lr: 1"}, "agent.yaml would go unread"),
        ({"config.yml": "steps: 5"}, "config.yml would go unread"),
    ],
)
def test_what_is_ambiguous_or_would_go_unread_is_refused(files, message):
    with pytest.raises(rlcli.UsageError, match=message):
        composed(files)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("space/a2c.yaml", "algo.lr: 1, 2\nalgo.lr: 3, 4", "line 2: duplicate key lr"),
        ("space/a2c.yaml", "algo.lr: 1, 2\nalgo: {lr: [3, 4]}", "line 2: duplicate key lr"),
        ("space/a2c.yaml", "algo.lr: []", "algo.lr must give 1 to 1,000 values"),
        ("spaces/a2c.yaml", "algo.lr: 1, 2", "would go unread"),
    ],
)
def test_a_slip_in_a_search_space_is_refused(file, text, message):
    write({file: text})
    with pytest.raises(rlcli.UsageError, match=message):
        read_space(find_space("a2c", ["conf"]))


@pytest.mark.parametrize(
    ("section", "words", "folder"),
    [
        ("{run: {dir: .}, output_subdir: null, job: {chdir: false}}", "name=a", "outputs/a"),
        ("{run: {dir: 'runs/${algo.name}-${seed}'}}", "seed=3", "runs/a2c-3"),
        ("{run: {dir: 'runs/${hydra:job.name}'}, job: {name: b}}", "", "runs/b"),
        ("{run: {dir: runs/a}}", "out=typed", "typed"),
        ("{verbose: false}", "hydra.job.name=c hydra.run.dir=${hydra.job.name}", "c"),
    ],
)
def test_a_hydra_section_is_accepted_and_its_run_dir_is_the_folder(section, words, folder):
    quiet = "defaults: [config, override hydra/job_logging: disabled, _self_]"
    write({"mine.yaml": f"{quiet}\nhydra: {section}"})
    assert main(["train", "-cd", "conf", "-cn", "mine", *small("a2c", f"steps=4 {words}")]) == 0
    assert [path.parent for path in Path().rglob("result.json")] == [Path(folder)]


def test_a_files_run_dir_is_not_a_sweeps_folder():
    write({"mine.yaml": f"{BASE}hydra: {{run.dir: one, sweep: {{dir: many, subdir: x}}}}"})
    grid = expand(mine := Composer(["conf"], "mine"), ["env=CartPole", "seed=0,1"])
    assert (grid.folder, mine.job(grid.jobs[0]).config["out"]) == ("many", None)


def test_a_config_folder_is_read_only_when_it_is_named(capsys):
    write({"preset/ppo_CartPole.yaml": PRESET})
    for flags, is_read in ([], False), (["--config-dir", "conf"], True):
        assert main(["train", "env=CartPole", "--cfg", "job", *flags]) == 0
        assert (yaml.safe_load(capsys.readouterr().out)["steps"] == 77) == is_read


def test_a_file_can_ask_for_a_sweep_and_every_folder_is_read(capsys):
    sweep = "hydra:\n  mode: MULTIRUN\n  sweeper.params:\n    algo.lr: 0.1, 0.2\n"
    write({"a/mine.yaml": BASE + sweep, "b/preset/ppo_CartPole.yaml": PRESET})
    words = "train -cd conf/a -cd conf/b -cn mine env=CartPole --cfg job"
    assert main(words.split()) == 0
    jobs = yaml.safe_load_all(capsys.readouterr().out)
    assert [(job["algo"]["lr"], job["steps"]) for job in jobs] == [(0.1, 77), (0.2, 77)]


@pytest.mark.parametrize(
    "line",
    [
        "train env=CartPole out=~nobody_here/x",
        "train env=CartPole init_from=~nobody_here/x",
        "train config_from=~nobody_here/x",
        "train env=CartPole --config-dir ~nobody_here/x",
        "train -m env=CartPole hydra.sweep.dir='~nobody_here/x'",
        "tune env=CartPole space=~nobody_here/x.yaml",
        "list --config-dir ~nobody_here/x",
        "resume ~nobody_here/x",
        "describe ~nobody_here/x",
        "eval . out=~nobody_here/x",
        "export . out=~nobody_here/x",
        "report . out=~nobody_here/x",
    ],
)
def test_the_home_folder_of_an_unknown_user_is_refused(line, capsys):
    assert main(line.split()) == 2
    assert "~nobody_here/x" in (said := capsys.readouterr().err)
    assert "unknown user" in said


def test_a_grid_is_merged_once_for_each_choice_of_files(monkeypatch):
    merges, merge = [], composer.merge
    monkeypatch.setattr(composer, "merge", lambda *a: merges.append(a) or merge(*a))
    words = "algo=sac,td3 env=Pendulum algo.batch_size=range(1,51) algo.n_step=1,2,3"
    Path("mine").mkdir()
    mine = Composer(["mine"])
    jobs = [mine.job(job).config["algo"] for job in expand(mine, words.split()).jobs]
    assert len({(job["name"], job["batch_size"], job["n_step"]) for job in jobs}) == 300
    assert len(merges) == 4  # each algorithm, with its preset and without


def test_overrides_give_what_hydra_itself_makes_of_them():
    start = "env.id=CartPole", "env.wrappers=[{_target_:a.B,c:1}]", "+env.kwargs.a={b:1}"
    pool = [
        *("seed=3", "steps=1e4", "eval.every=${steps}", r"+env.kwargs.c='\${x}'", "algo.lr=null"),
        *("algo.hidden=[1,2,3]", "algo.hidden.0=7", "++algo.hidden=[4]", "env.wrappers.0={c:2}"),
        *("++env.kwargs.a={d:2}", "++env.kwargs.a.b=[1]", "eval={episodes:3}", "~log.every"),
    ]
    mine, generator = Composer(), random.Random(0)
    # rlcli works within a caller's own Hydra app, too.
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        for _ in range(12):
            words = [*start, *generator.sample(pool, 7)]
            expected = OmegaConf.to_container(compose("config", words), resolve=True)
            expected["algo"]["name"] = "ppo"
            assert mine.draft([*words, "preset=none"]).config == {"preset": None} | expected
