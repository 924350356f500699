"""A damaged file runs or is refused. It never crashes, hangs or takes much memory.

LANEWISE_FUZZ=0:10000 runs that range of seeds in place of the quick slice.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SEEDS = range(*map(int, os.environ.get("LANEWISE_FUZZ", "0:100").split(":")))
BATCH = 100  # The seeds that share a process.
CLEAN = {"ran", "refused at compile", "refused at a call", "interrupted"}


def outcomes_of(seeds):
    """A process that dies is blamed on the seed that it was at, and another takes the rest."""
    outcomes = []
    while rest := seeds[len(outcomes) :]:
        command = [
            sys.executable,
            "-m",
            "tests.support.damaged_models",
            str(rest[0]),
            str(rest.stop),
        ]
        process = subprocess.run(
            command, cwd=Path(__file__).parents[3], capture_output=True, text=True
        )
        outcomes += map(json.loads, process.stdout.splitlines())
        if process.returncode:
            outcomes.append(f"the process ended with {process.returncode}:\n{process.stderr}")
    return dict(zip(seeds, outcomes, strict=True))


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_damage_gives_only_clear_errors(first):
    outcomes = outcomes_of(range(first, min(first + BATCH, SEEDS.stop)))
    faults = [f"seed {seed}: {text}" for seed, text in outcomes.items() if text not in CLEAN]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def test_a_size_beyond_64_bits_is_refused():
    assert outcomes_of(range(10426, 10427)) == {10426: "refused at a call"}
