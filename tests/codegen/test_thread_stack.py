"""A thread with a small stack gets its answer or an error. Each case would otherwise crash."""

import platform
import sys

import pytest

from tests.support.tools import run_python

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="other systems do not make so small a stack",
)

PRELUDE = """
    import threading

    def in_thread(kibibytes, function):
        def run():
            try:
                function()
                print("ran")
            except lw.Error as error:
                print(error)

        threading.stack_size(kibibytes << 10)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
"""
SMALL = 32 if sys.version_info < (3, 14) else 64  # In KiB. Newer Pythons allow no less than 52.
REFUSAL = f"this thread has a stack of {SMALL} KiB, but lanewise needs 128 KiB"


@pytest.mark.parametrize(
    "call", ["lw.sort(x)", "lw.softmax(x)", "lw.fft.rfft(x)", "lw.jit(lambda x: x * 2)(x)"]
)
def test_a_first_call(call, tmp_path):
    program = f"""{PRELUDE}
    x = np.arange(1000.0)
    in_thread({SMALL}, lambda: {call})
    in_thread(128, lambda: {call})
    """
    small, enough = run_python(program, LANEWISE_CACHE_DIR=tmp_path).splitlines()
    assert small.startswith(REFUSAL)
    assert enough == "ran"
