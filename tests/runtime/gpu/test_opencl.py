"""The suite turns PoCL's optimiser off to compile sooner. These run as a user's process would."""

from tests.support.devices import need_device
from tests.support.tools import run_python


def test_sums_across_threads_are_right_with_the_drivers_defaults():
    need_device("opencl")
    program = """
        x = np.random.default_rng(0).integers(0, 256, (9, 700), np.uint8)
        options = {"beta": -2, "quantization": lw.Quantization(0.5, 0)}
        result = lw.softmax(lw.to_device(x, "opencl"), **options).numpy()
        print(np.abs(result.astype(int) - lw.softmax(x, **options)).max())
    """
    assert int(run_python(program, POCL_EXTRA_BUILD_FLAGS="")) <= 1
