"""A factored function's shortcuts, against its values row by row."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import Prior
from gp_mdp_envs.functions.base import Affine, all_pairs, product
from gp_mdp_envs.functions.factors import Factor, Factored

STATES, INPUTS = 3, 5
SUBSETS = st.sets(st.integers(0, INPUTS - 1), min_size=1).map(sorted).map(tuple)


def factored(subsets):
    rng = np.random.default_rng(0)
    factors = [
        Factor(Prior().draw(rng, input_dim=len(each), output_dim=1, shared_frequencies=8), each, (i % STATES,), 0.5 + i)
        for i, each in enumerate(subsets)
    ]
    return Factored(factors, Affine(np.eye(INPUTS, STATES) * [1, 0, 1], rng.normal(size=STATES)))


def assert_tables_are_its_values(function, states):
    axes = [torch.linspace(-1, 1, 2 + i) for i in range(function.input_dim)]
    nodes, actions = product(axes[:states]), product(axes[states:])
    expected = function.evaluate(all_pairs(nodes, actions)).T.reshape(states, len(nodes), len(actions))
    for table in (
        function.tabulate(nodes, actions),
        function.tabulate_axes(axes[:states], actions),
        function.over_actions(nodes.numpy(), axes[states:]),
    ):
        np.testing.assert_allclose(table, expected, atol=1e-4)


@given(st.lists(SUBSETS, min_size=1, max_size=4))
def test_values_and_tables(subsets):
    function, x = factored(subsets), np.linspace(-1, 1, INPUTS)
    expected = x @ function.baseline.matrix + function.baseline.offset
    for each in function.factors:
        expected[each.outputs[0]] += each.weight * each.function(x[[*each.inputs]])[0]
    np.testing.assert_allclose([function(x), function.at_point(x)], [expected] * 2, atol=1e-12)
    np.testing.assert_array_equal(function.dependence, (function(x + np.eye(INPUTS)) != function(x)).T)
    assert_tables_are_its_values(function, STATES)


@given(st.lists(SUBSETS, min_size=3, max_size=4), st.sets(st.integers(0, 2), min_size=1), st.integers(3, 4))
def test_a_part_is_the_whole_with_the_rest_held(subsets, states, action):
    whole, inputs, reference = factored(subsets), [*sorted(states), action], np.linspace(-1, 1, INPUTS)
    part, x = whole.part(inputs, inputs[:-1], reference), reference.copy()
    x[inputs] = 0.3
    np.testing.assert_allclose(part(x[inputs]), whole(x)[inputs[:-1]], atol=1e-12)
    assert_tables_are_its_values(part, len(states))
