"""A newcomer's ordinary mistakes. Each message must name the fault, and show a way forward."""

import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import lanewise as lw
from lanewise import layers
from lanewise.cli import main
from lanewise.litert import Interpreter
from lanewise.onnx import InferenceSession
from tests.support.litert.files import file_of
from tests.support.litert.networks import classifier
from tests.support.model_text import model_of

IMAGES = "(float[batch, 3, 8, 8] image) => (float[batch, 3, 8, 8] scores) { scores = Relu(image) }"
DECODER = """(float[new, 2] x, float[old, 2] past) => (float[new, 2] y, float[total, 2] present) {
    present = Concat <axis = 0> (past, x)
    y = Relu(x)
}"""
IMAGE, ROWS = np.ones((1, 3, 8, 8), np.float32), np.ones((1, 2), np.float32)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(IMAGES), "images.onnx")
    Path("classifier.tflite").write_bytes(file_of(classifier("int8")))
    Path("page.onnx").write_text("<!DOCTYPE html><html></html>")
    Path("cut.onnx").write_bytes(Path("images.onnx").read_bytes()[:20])
    Path("weights.safetensors").write_bytes((8).to_bytes(8, "little") + b'{"w":{}}')
    with zipfile.ZipFile("module.pt", "w") as archive:
        archive.writestr("module/data.pkl", "")
    np.save("image.npy", IMAGE)


def images():
    return lw.compile("images.onnx")


def decoder():
    return lw.compile(model_of(DECODER))


def stream():
    return decoder().stream({"present": "past"}, {"past": ROWS})


def session():
    return InferenceSession("images.onnx")


def interpreter():
    result = Interpreter("classifier.tflite")
    result.allocate_tensors()
    return result


MISTAKES = {
    "Did you mean 'images.onnx'?": lambda: lw.compile("image.onnx"),
    "that is a folder, so name a file in it": lambda: lw.compile("."),
    "torch.onnx.export": lambda: lw.compile("module.pt"),
    "page.onnx' is not an ONNX model, but a web page": lambda: lw.compile("page.onnx"),
    "weights but no graph": lambda: lw.compile("weights.safetensors"),
    "cut.onnx': the model is damaged": lambda: lw.compile("cut.onnx"),
    "not yet compiled: open it with lw.compile": lambda: lw.load("images.onnx"),
    "the linker takes only cc and options": lambda: images().export_library("a.so", fast=True),
    "use lw.jit": lambda: lw.compile(np.exp),
    "already compiled, so call it": lambda: lw.compile(images()),
    "declares (batch, 3, 8, 8)": lambda: lw.compile("images.onnx", shapes={"image": (1, 3)}),
    "gives 'batch' the size -1": lambda: lw.compile("images.onnx", shapes={"batch": -1}),
    "Did you mean 'scores'?": lambda: lw.compile("images.onnx", outputs=["score"]),
    "there is no tuning at 'none.json'": lambda: lw.compile("images.onnx", tuning="none.json"),
    "Pass image: float32 (batch, 3, 8, 8)": lambda: images()(),
    "Did you mean 'image'?": lambda: images()(images=IMAGE),
    "is a dict, which is no array of float32: to pass": lambda: images()({"image": IMAGE}),
    "call model.run(inputs)": lambda: decoder()({"x": ROWS, "past": ROWS}),
    "each as an argument of its own": lambda: decoder()([ROWS, ROWS]),
    "is None, which is no array": lambda: images()(None),
    "as {'image': array} does": lambda: images().run(IMAGE),
    "array[None]": lambda: images()(IMAGE[0]),
    "array.transpose(0, 3, 1, 2)": lambda: images()(IMAGE.transpose(0, 2, 3, 1)),
    "array.transpose(0, 2, 3, 1)": lambda: lw.compile("classifier.tflite")(IMAGE),
    "lw.quantize": lambda: lw.compile("classifier.tflite")(IMAGE.transpose(0, 2, 3, 1)),
    "write {'present': 'past'}": lambda: decoder().stream({"past": "present"}),
    "cannot start as zeros": lambda: decoder().stream({"present": "past"}),
    "the fed inputs, ['past']": lambda: stream().reset({"present": ROWS}),
    "The stream feeds ['past'] itself": lambda: stream()(x=ROWS, past=ROWS),
    "example for 'image' by position": lambda: images().export_library("a.so", image=IMAGE),
    "not an ONNX model, but a LiteRT model": lambda: InferenceSession("classifier.tflite"),
    "pass ['scores']": lambda: session().run("scores", {"image": IMAGE}),
    "call run(None, inputs)": lambda: session().run({"image": IMAGE}, None),
    "must be a RunOptions": lambda: session().run(None, {"image": IMAGE}, {}),
    "not a LiteRT model, but an ONNX model": lambda: Interpreter("images.onnx"),
    "get_input_details()[0]['index']": lambda: interpreter().set_tensor({"index": 0}, IMAGE),
    "convert it to int8": lambda: interpreter().set_tensor(0, IMAGE),
    "resize_tensor_input": lambda: interpreter().set_tensor(0, IMAGE.astype(np.int8)),
    "src is of type ndarray": lambda: layers.Softmax().configure(ROWS, ROWS),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_gets_advice(advice):
    with pytest.raises(lw.Error, match=re.escape(advice)):
        MISTAKES[advice]()


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("run images.onnx image.npy", "write image=image.npy"),
        ("run images.onnx image=module.pt", "numpy.save"),
        ("run images.onnx --random -o image.npy", "must name a folder"),
        ("compile images.onnx -o a.lw --size n=3", "--size names 'n'"),
        ("show topk 3,4", "topk needs -k"),
        ("show sort 3,4 --beta 2", "sort takes no --beta"),
    ],
)
def test_a_mistaken_command_gets_advice(command, advice, capsys):
    assert main(command.split()) == 2
    assert advice in capsys.readouterr().err


def test_saving_never_replaces_the_original():
    original = Path("images.onnx").read_bytes()
    with pytest.raises(OSError, match=r"choose another name, such as 'images\.lw'"):
        images().save("images.onnx")
    assert Path("images.onnx").read_bytes() == original
