"""GP-PSRL, SAC and random play on every MDP id, and each other algorithm on the id that it is for. Resumable."""

import json
import subprocess
import sys
from pathlib import Path

USUAL = "psrl,sac,random"
# id, agents, MDPs, episodes
ROWS = [
    ("GPBandit-v0", "ts,ucb,random", 20, 200),
    ("GPMDP-Explore-v0", "psrl,greedy", 20, 100),
    ("GPMDP-v0", "ucrl", 20, 50),
    *((f"GPMDP-{name}-v0", USUAL, 20, 30) for name in ("Matern12", "Linear", "1D", "Navigate", "Explore")),
    ("GPMDP-4D-v0", USUAL, 10, 30),
    ("GPMDP-8D-v0", USUAL, 10, 20),
    *((f"GPMDP-{name}-v0", USUAL, 20, 20) for name in ("Matern32", "Matern52")),
]


def main() -> None:
    for env_id, agents, seeds, episodes in ROWS:
        out = Path("results", "suite", f"{env_id}-{episodes}")
        options = f"--env {env_id} --agents {agents} --seeds {seeds} --episodes {episodes} --out {out}"
        subprocess.run([sys.executable, "-m", "psrl_agent", "bench", *options.split(), *sys.argv[1:]], check=True)
        for pair in json.loads((out / "summary.json").read_text())["envs"][env_id]["differences"]:
            print(
                "{first} − {second}: {mean:.1f}, paired 95% interval [{low:.1f}, {high:.1f}]".format(**pair), flush=True
            )


if __name__ == "__main__":
    main()
