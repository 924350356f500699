"""The reductions of `tvm.topi`."""

import operator
from functools import partial

from lanewise import te
from lanewise.te.broadcasting import position_of_extreme, reduction
from lanewise.tvm.topi.spelling import named

sum = named("sum", reduction(te.sum))
max = named("max", reduction(te.max))
min = named("min", reduction(te.min))
prod = named("prod", reduction(te.comm_reducer(operator.mul, partial(te.const, 1), "prod")))
all = named("all", reduction(te.comm_reducer(te.all, partial(te.const, True), "all")))
any = named("any", reduction(te.comm_reducer(te.any, partial(te.const, False), "any")))
argmax = named("argmax", position_of_extreme(largest=True))
argmin = named("argmin", position_of_extreme(largest=False))
