"""The agents that ours are compared with. benchmarks/tune_baselines.py tunes them, on MDPs that no report uses."""

from psrl_agent.bench.baselines import crossq, dqn, pets, ppo, random_play, sac, shortcuts, td3
from psrl_agent.bench.baselines.base import Baseline

BASELINES: dict[str, Baseline] = {
    "random": random_play.RandomPlay(),
    "shaped": shortcuts.Shaped(),
    "nearest": shortcuts.Nearest(),
    "sac": sac.SAC,
    "tqc": sac.TQC,
    "crossq": crossq.CROSSQ,
    "td3": td3.TD3,
    "ppo": ppo.PPO,
    "dqn": dqn.DQN,
    "pets": pets.AVERAGED,
    "pets-ts": pets.THOMPSON,
}
