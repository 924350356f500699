import lanewise as lw
from lanewise import kernel as k
from lanewise.ir.expressions import Var
from lanewise.ir.notation import identifier


def test_a_kernel_reads_like_python():
    @k.define(x=k.array("float32", "n"), scale="float32")
    def scaled(x, scale):
        for piece in k.partial_loop(x.shape[0], lanes=4):
            with k.when(scale > 0):
                x[piece] = x[piece] * scale

    assert str(lw.lower(scaled)).splitlines() == [
        "def scaled(x: float32[n], scale: float32):",
        "    for start in range(0, n, 4):",
        "        if 0.0 < scale:",
        "            x_1 = x[start :+ 4, first n - start]",
        "            x[start :+ 4, first n - start] = x_1 * splat(scale, 4)",
    ]


def test_parentheses_are_where_python_needs_them():
    a, b, c = map(Var, "abc")
    assert repr((a - (b - c)) * (a + b) // (c * a)) == "(a - (b - c)) * (a + b) // (c * a)"
    assert repr((a < b) & (b < c)) == "(a < b) & (b < c)"


def test_any_text_becomes_an_identifier():
    assert all(identifier(name).isidentifier() for name in ["", "1", 'a"); b', "é\n", "*/"])
