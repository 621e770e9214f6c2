"""How much is measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    mdps: int
    """Per curve. The next five are episodes."""
    one_dimension: int
    two_dimensions: int
    optimistic: int
    bandit: int
    short: int
    kernels_in_two_dimensions: int
    optimism_mdps: int
    prior_draws: int
    searches: int
    tries_per_search: int
    most_blocks: int
    longest_horizon: int
    horizon_mdps: int
    rate_mdps: int
    """For GP-PSRL's rates, with these episodes."""
    rate_with_one_state: int
    rate_with_two_states: int


QUICK = Sizes(
    mdps=5,
    one_dimension=30,
    two_dimensions=30,
    optimistic=10,
    bandit=40,
    short=30,
    kernels_in_two_dimensions=1,
    optimism_mdps=30,
    prior_draws=100,
    searches=3,
    tries_per_search=9,
    most_blocks=2,
    longest_horizon=40,
    horizon_mdps=5,
    rate_mdps=5,
    rate_with_one_state=30,
    rate_with_two_states=30,
)
FULL = Sizes(
    mdps=20,
    one_dimension=1000,
    two_dimensions=100,
    optimistic=100,
    bandit=300,
    short=100,
    kernels_in_two_dimensions=4,
    optimism_mdps=100,
    prior_draws=500,
    searches=8,
    tries_per_search=60,
    most_blocks=8,
    longest_horizon=160,
    horizon_mdps=40,
    rate_mdps=5,
    rate_with_one_state=1000,
    rate_with_two_states=500,
)
