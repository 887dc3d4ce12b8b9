"""Hypothesis strategies for every kind of space that rlcli supports."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import strategies as st

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
some_shapes = shapes.filter(len)


@st.composite
def float_boxes(draw, finite=False):
    dtype, shape = draw(st.sampled_from([np.float16, np.float32, np.float64])), draw(shapes)
    ends = st.floats(-1000, 1000)
    low, high = np.sort([[draw(ends) for _ in range(int(np.prod(shape)))] for _ in "lh"], 0)
    if not finite:
        low = low - draw(st.sampled_from([0, 0, np.inf]))
        high = high + draw(st.sampled_from([0, 0, np.inf]))
    return Box(low.reshape(shape).astype(dtype), high.reshape(shape).astype(dtype), dtype=dtype)


@st.composite
def integer_boxes(draw):
    dtype = draw(st.sampled_from([np.int8, np.uint8, np.uint16, np.int32, np.int64, np.bool_]))
    least, most = {np.int8: (-128, 127), np.uint8: (0, 255), np.bool_: (0, 1)}.get(dtype, (0, 9999))
    low = draw(st.integers(least, most))
    return Box(low, draw(st.integers(low, most)), draw(shapes), dtype)


@st.composite
def multi_discretes(draw):
    shape, dtype = draw(some_shapes), draw(st.sampled_from([np.int8, np.int32, np.int64]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return MultiDiscrete(rng.integers(1, 4, shape), dtype, start=rng.integers(-5, 5, shape))


discretes = st.builds(Discrete, st.integers(1, 5), start=st.integers(-5, 5))
choices = discretes | multi_discretes() | st.builds(MultiBinary, st.integers(1, 3) | some_shapes)
keys = st.sampled_from(["observation", "action", "z", "a", "two words", "action_mask"])


def nested(leaves):
    def branch(children):
        pairs = st.dictionaries(keys, children, min_size=1, max_size=3).map(dict.items).map(list)
        return st.builds(Dict, pairs) | st.builds(Tuple, st.lists(children, min_size=1, max_size=3))

    return st.recursive(leaves, branch, max_leaves=4)


any_spaces = nested(float_boxes() | integer_boxes() | choices)
