"""The peers, each in a venv of its own, made on first use."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("RLCLI_PEERS_DIR", ROOT / ".venv-peers"))

# Tianshou pins versions that the others cannot live with.
REQUIREMENTS = {
    "baselines": [
        *("stable-baselines3==2.9.2", "sb3-contrib==2.9.2", "sbx-rl==0.28.0", "rl_zoo3==2.9.2"),
        *("gymnasium[mujoco]", "ale-py", "opencv-python-headless"),
    ],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "rl-tools": ["rltools==2.2.1", "mkl==2024.0.0", "mkl-include", "gymnasium"],
    "rsl-rl": ["rsl-rl-lib==6.1.0", "gymnasium"],
    "skrl": ["skrl[torch]==2.1.1"],
    "tianshou": ["tianshou==2.0.1"],
    "untuned": [
        *("stable-baselines3==2.9.2", "gymnasium[mujoco,box2d]", "shimmy", "minatar"),
        *("highway-env", "absl-py", "dm-env", "dm-tree", "lxml"),
    ],
}


def python_for(trainer: str) -> str:
    if trainer.startswith("rlcli"):
        return sys.executable
    name = trainer if trainer in REQUIREMENTS else "baselines"
    venv = FOLDER / name
    python, ready = str(venv / "bin" / "python"), venv / ".ready"
    if not ready.exists():
        print(f"Installing {name} in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        install = [python, "-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt"]
        subprocess.run([*install, *REQUIREMENTS[name]], check=True)
        if name == "untuned":  # its labmaze has no build for this Python, and is not needed
            subprocess.run([*install, "--no-deps", "dm_control"], check=True)
        ready.touch()
    return python
