"""Samples text from DistilGPT2, beside the sampler of Hugging Face's Transformers.

pip install torch transformers
python examples/sample_text.py "Once upon a time"
"""

import sys

import numpy as np
import torch
import transformers
from timing import compare

import lanewise as lw

NAME, TEMPERATURE, TOP_P, TOKENS = "distilbert/distilgpt2", 0.8, 0.9, 40
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
prompt = tokenizer(" ".join(sys.argv[1:]) or "The lighthouse keeper", return_tensors="pt").input_ids
random = np.random.default_rng(0)
warpers = transformers.LogitsProcessorList(
    [transformers.TemperatureLogitsWarper(TEMPERATURE), transformers.TopPLogitsWarper(TOP_P)]
)


def draw(logits):
    return lw.sample(logits, temperature=TEMPERATURE, top_p=TOP_P, rng=random)


def their_shares(logits):
    return torch.softmax(warpers(prompt, logits), -1)


@torch.inference_mode()
def generate(choose):
    """The tokens, and the logits that the last was chosen from."""
    tokens, cache = [prompt], None
    for _ in range(TOKENS):
        output = model(tokens[-1], past_key_values=cache)
        logits, cache = output.logits[:, -1], output.past_key_values
        tokens.append(choose(logits)[:, None])
    return torch.cat(tokens, 1), logits


tokens, logits = generate(draw)
print(tokenizer.decode(tokens[0]))

# Greedy text is the same, and 2,000 draws follow their distribution.
greedy = model.generate(prompt, max_new_tokens=TOKENS, do_sample=False)
assert torch.equal(generate(lambda x: lw.sample(x, temperature=0))[0][:, : greedy.shape[1]], greedy)
shares, draws = their_shares(logits)[0], draw(logits.expand(2000, -1))
assert (shares[draws] > 0).all()
assert (draws.bincount(minlength=len(shares)) / 2000 - shares).cumsum(0).abs().max() < 0.05
compare(
    "one token", lambda: draw(logits), "Transformers", lambda: their_shares(logits).multinomial(1)
)
