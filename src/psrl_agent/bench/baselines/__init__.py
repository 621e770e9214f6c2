"""The agents that ours are compared with. benchmarks/tune_baselines.py tunes them, on MDPs that no report uses."""

from psrl_agent.bench.baselines import model_free, pets, shortcuts
from psrl_agent.bench.baselines.base import Baseline

BASELINES: dict[str, Baseline] = {
    "random": model_free.RandomPlay(),
    "constant": model_free.ConstantPlay(),
    "shaped": shortcuts.Shaped(),
    "nearest": shortcuts.Nearest(),
    "sac": model_free.SAC,
    "sac-bonus": model_free.SAC_BONUS,
    "tqc": model_free.TQC,
    "crossq": model_free.CROSSQ,
    "td3": model_free.TD3,
    "ppo": model_free.PPO,
    "dqn": model_free.DQN,
    "pets": pets.AVERAGED,
    "pets-ts": pets.THOMPSON,
    "pets-online": pets.ONLINE,
    "pets-mean-online": pets.MEAN_ONLINE,
}
