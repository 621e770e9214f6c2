"""What a fit finds."""

from dataclasses import dataclass

from gp_mdp_envs.functions.prior import Prior


@dataclass(frozen=True)
class Hyperparameters:
    """Of one output with an RBF kernel and a constant mean, in the environment's units."""

    lengthscale: tuple[float, ...]
    signal_std: float
    noise_std: float
    offset: float

    @property
    def prior(self) -> Prior:
        return Prior("rbf", self.lengthscale, self.signal_std, noise_std=self.noise_std)


@dataclass(frozen=True)
class Fit:
    """Made from the first `rows` transitions. A saved agent keeps it, so loading never refits."""

    rows: int
    outputs: tuple[Hyperparameters, ...]
