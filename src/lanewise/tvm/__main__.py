"""`python -m lanewise.tvm script.py [arguments]` runs a script whose `tvm` is lanewise."""

import os
import runpy
import sys

from lanewise.tvm.aliasing import install

if len(sys.argv) < 2 or not os.path.exists(sys.argv[1]):
    sys.exit("usage: python -m lanewise.tvm script.py [arguments]")
install()
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
