"""Beside the peers that compile too, Rejax and rl-tools, and those for batched simulators."""

import race
from cases import Case
from page import Command, Results, table
from race import Track, best, cell, ratio

CARTPOLE, REJAX = ("ppo", "rlcli/CartPole-v1", (64, 64)), ("rejax",)

CASES = {
    "cartpole-8": Case(*CARTPOLE, 256, 4096, 8, 32, 20, peers=REJAX),
    "cartpole-4": Case(*CARTPOLE, 128, 8192, 4, 128, 4, peers=REJAX),
    "cartpole-1024": Case(*CARTPOLE, 2048, 32_768, 1024, 16, 2, peers=REJAX),
    "sac-pendulum": Case("sac", "Pendulum-v1", (64, 64), 100, 500, peers=("rl-tools",)),
    "movers-4096": Case(
        "ppo", "movers:Movers", (64, 64), 24_576, 98_304, 4096, 24, 5, peers=("rsl-rl", "skrl")
    ),
}


def render(results: Results) -> str:
    rows = []
    for name, result in results.items():
        own, peer = best(result["scores"], "rlcli"), best(result["scores"], *CASES[name].peers)
        figures = cell(own), peer["trainer"], cell(peer), f"{ratio(own, peer):.2f}x"
        rows.append([name, CASES[name].settings, *figures])
    return table(("case", "settings", "rlcli", "peer", "its steps/s", "ratio"), rows)


def main() -> None:
    command = Command("batched", __doc__, CASES)
    with Track(race.training_options(command, CASES, seconds=1)) as track:
        command.run(lambda name: {"scores": track.race(CASES[name], ["rlcli"])}, render)


if __name__ == "__main__":
    main()
