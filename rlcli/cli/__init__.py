"""Arguments in, exit status out. Imports stay light, so that help and errors come at once."""

# Each is a module of this package with a `main(argv) -> int`.
COMMANDS = {
    "train": "train an agent: rlcli train algo=sac env=Pendulum (-m sweeps)",
    "resume": "continue a run or a sweep exactly where it stopped",
    "eval": "score checkpoints on fresh episodes",
    "record": "write a policy's episodes as a Minari dataset",
    "export": "write a policy as an ONNX file",
    "report": "compare runs, with error bars",
    "tune": "search for better settings, and write them as a preset",
    "describe": "show the networks of a run or of a config",
    "list": "list the algorithms, heads, encoders and presets",
}
