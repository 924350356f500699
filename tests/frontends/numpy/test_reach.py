import builtins

import numpy as np
import pytest

import lanewise as lw

KIND_OF = type


@pytest.mark.parametrize(
    "kind_of",
    [
        lambda x: KIND_OF(x),
        lambda x: builtins.type(x),
        lambda x: getattr(builtins, "TYPE".lower())(x),
    ],
    ids=["alias", "attribute", "computed name"],
)
def test_a_type_test_under_another_name_sees_the_real_array(kind_of):
    calls = []

    def function(x):
        calls.append(1)
        return x + 1 if kind_of(x) == np.ndarray else x - 1

    np.testing.assert_array_equal(lw.jit(function)(np.zeros(2)), [1, 1])
    assert calls == [1]
