"""Writes the model that generate_text.py runs: SmolLM2-135M-Instruct, with 4-bit weights.

    pip install '.[models]'
    python examples/export_smollm2.py

This one-time step needs torch. The file that it writes can be copied to a machine with none.
"""

import argparse
import shutil
import sys

from lanewise.bench.models.catalogue import MODELS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", default="smollm2-int4.onnx")
    arguments = parser.parse_args()
    try:
        exported = MODELS["smollm2-int4"].path()  # The benchmark runs the same file.
    except ModuleNotFoundError as error:
        sys.exit(f"The export needs {error.name}. Get it with: pip install '.[models]'")
    shutil.copyfile(exported, arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
