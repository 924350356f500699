"""Generates text from SmolLM2 with 4-bit weights, beside ONNX Runtime.

pip install onnxruntime tokenizers huggingface_hub
python examples/generate_text.py "Why is the sea salty?"

The first run exports and quantizes the model, with the `models` extra. Later ones need no torch.
"""

import os
import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lanewise as lw
from lanewise.bench.models.catalogue import MODELS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

MOST_TOKENS = 100

path = MODELS["smollm2-int4"].path()
tokenizer = Tokenizer.from_file(
    hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
)
question = " ".join(sys.argv[1:]) or "Why is the sea salty?"
prompt = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
end = tokenizer.token_to_id("<|im_end|>")

model = lw.compile(path)
feedback = {port.name: port.name.replace("present", "past") for port in model.outputs[1:]}
empty_cache = {
    port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
    for port in model.inputs
    if port.name in feedback.values()
}


def our_step():
    """The stream keeps the cache, and appends to it in place."""
    return model.stream(feedback, empty_cache)


def their_step():
    cache = dict(empty_cache)

    def step(**inputs):
        logits, *present = session.run(None, inputs | cache)
        cache.update(zip(feedback.values(), present, strict=True))
        return logits

    return step


def generate(step, choose):
    """The new tokens, and how many came in a second once the prompt had been read."""
    tokens, new, times = list(prompt), prompt, []
    while len(tokens) < len(prompt) + MOST_TOKENS and tokens[-1] != end:
        logits = step(
            input_ids=np.array([new]),
            attention_mask=np.ones((1, len(tokens)), np.int64),
            position_ids=np.arange(len(tokens) - len(new), len(tokens))[None],
        )
        new = [int(choose(logits[0, -1]))]
        tokens += new
        times.append(time.perf_counter())
    return tokens[len(prompt) :], (len(times) - 1) / (times[-1] - times[0] or 1)


def draw(logits):
    return lw.sample(logits, temperature=0.6, top_p=0.9, rng=random)


random = np.random.default_rng(0)
answer, _ = generate(our_step(), draw)
print(tokenizer.decode(answer))


def follow(step):
    """Goes through the answer again. Gives the likeliest token at each step, and the speed."""
    likeliest = []

    def choose(logits):
        likeliest.append(logits.argmax())
        return answer[len(likeliest) - 1]

    return likeliest, generate(step, choose)[1]


# ONNX Runtime rounds its activations at every step, so the two do not always agree.
ours, our_speed = follow(our_step())
session = onnxruntime.InferenceSession(path)
theirs, their_speed = follow(their_step())
assert np.mean(np.equal(ours, theirs)) > 0.8
print(f"tokens a second: lanewise {our_speed:.0f}, ONNX Runtime {their_speed:.0f}")
