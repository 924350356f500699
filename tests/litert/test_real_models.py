"""Every model in MediaPipe's wheel. These run only with LANEWISE_TEST_MODELS=1.

pip downloads the wheel, unless LANEWISE_MEDIAPIPE_WHEEL is its path. It is never installed.
"""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import lanewise as lw
from tests.support.litert.files import invoked, packed, reference, schema
from tests.support.model_text import needs_real_models

pytestmark = needs_real_models

NAMES = [
    "face_detection_full_range_sparse",
    "face_detection_short_range",
    "face_landmark",
    "face_landmark_with_attention",
    "hand_landmark_full",
    "hand_landmark_lite",
    "hand_recrop",
    "iris_landmark",
    "palm_detection_full",
    "palm_detection_lite",
    "pose_detection",
    "pose_landmark_full",
    "selfie_segmentation",
    "selfie_segmentation_landscape",
]
WITHOUT_A_KERNEL_IN_LITERT = (b"Landmarks2Transform", b"TransformLandmarks", b"TransformTensor")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if not (wheel := os.environ.get("LANEWISE_MEDIAPIPE_WHEEL")):
        folder = tmp_path_factory.mktemp("mediapipe")
        choice = [
            "--python-version=3.12",
            "--platform=manylinux_2_28_x86_64",
            "--only-binary=:all:",
        ]
        command = [sys.executable, "-m", "pip", "download", "--no-deps", f"--dest={folder}"]
        subprocess.run([*command, *choice, "mediapipe==0.10.21"], check=True)
        (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        paths = [path for path in archive.namelist() if path.endswith(".tflite")]
        return {path.split("/")[-1].removesuffix(".tflite"): archive.read(path) for path in paths}


def without_lacking_operators(content):
    """The results of those that LiteRT lacks become inputs, and their operands outputs."""
    model = schema().ModelT.InitFromPackedBuf(content)
    graph, kept = model.subgraphs[0], []
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if (code.customCode or b"").startswith(WITHOUT_A_KERNEL_IN_LITERT):
            inputs += list(operator.outputs)
            outputs += list(operator.inputs)
        else:
            kept.append(operator)
    graph.operators, graph.inputs, graph.outputs = kept, inputs, list(dict.fromkeys(outputs))
    names = [[graph.tensors[n].name.decode() for n in side] for side in (inputs[1:], graph.outputs)]
    return packed(model), *names


def portrait(height, width):
    """A bright oval on a gradient, with a little noise."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    is_face = (2 * x**2 + (y - 0.1) ** 2 < 0.5)[..., None]
    image = np.where(is_face, [0.8, 0.6, 0.5], 0.3 + 0.2 * x[..., None])
    return (image + np.random.default_rng(0).normal(0, 0.02, image.shape))[None].astype(np.float32)


def test_every_file_is_listed(files):
    assert sorted(files) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_it_matches_litert(name, files):
    content = files[name]
    (port,) = lw.compile(content).inputs
    image = portrait(*port.shape[1:3])
    runnable, given, compared = without_lacking_operators(content)
    results = lw.compile(content, outputs=list({*given, *compared})).run({port.name: image})
    # Only LiteRT's default kernels include the selfie models' transposed convolution.
    interpreter = reference(runnable, "BUILTIN" if "selfie" in name else "BUILTIN_REF")
    expected = invoked(interpreter, [image, *map(results.get, given)])
    for output, wanted in zip(compared, expected, strict=True):
        error = np.linalg.norm(results[output] - wanted)
        assert results[output].shape == wanted.shape and error <= 1e-4 * np.linalg.norm(wanted), (
            output
        )
