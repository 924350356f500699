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

NAME, TOKENS = "distilbert/distilgpt2", 40
PENALTY, TEMPERATURE, TOP_P = 1.3, 0.8, 0.9
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
prompt = tokenizer(" ".join(sys.argv[1:]) or "The lighthouse keeper", return_tensors="pt").input_ids
random = np.random.default_rng(0)
processors = transformers.LogitsProcessorList(
    [
        transformers.RepetitionPenaltyLogitsProcessor(PENALTY),
        transformers.TemperatureLogitsWarper(TEMPERATURE),
        transformers.TopPLogitsWarper(TOP_P),
    ]
)


@lw.jit(fullgraph=True)
def draw(logits, is_seen, seeds):
    """A token for each row, and its log-probability. It all runs as one native call."""
    logits = np.where(is_seen, np.where(logits > 0, logits / PENALTY, logits * PENALTY), logits)
    tokens = lw.sample(logits, temperature=TEMPERATURE, top_p=TOP_P, rng=seeds)
    chosen = np.take_along_axis(logits, tokens[:, None], -1)[:, 0]
    return tokens, chosen - lw.logsumexp(logits)


def seeds(rows):
    return random.integers(2**62, size=rows)


def theirs(tokens, logits):
    shares = torch.softmax(processors(tokens, logits.clone()), -1)
    return shares.multinomial(1), torch.log_softmax(processors[0](tokens, logits.clone()), -1)


tokens, cache, log_probability = prompt, None, 0.0
is_seen, newest = np.zeros((1, model.config.vocab_size), bool), prompt
for _ in range(TOKENS):
    with torch.no_grad():
        output = model(newest, past_key_values=cache)
    logits, cache, context = output.logits[:, -1], output.past_key_values, tokens
    is_seen[0, newest[0]] = True
    token, score = draw(logits.numpy(), is_seen, seeds(1))
    newest, log_probability = torch.from_numpy(token)[:, None], log_probability + score[0]
    tokens = torch.cat([tokens, newest], 1)
print(tokenizer.decode(tokens[0]))
print(f"log-probability: {log_probability:.1f}")

# At the last step, 2,000 draws follow their distribution, and have their log-probabilities.
draws, scores = draw(np.broadcast_to(logits.numpy(), (2000, logits.shape[1])), is_seen, seeds(2000))
shares = torch.softmax(processors(context, logits.clone()), -1)[0].numpy()
assert (shares[draws] > 0).all()
assert np.abs(np.cumsum(np.bincount(draws, minlength=len(shares)) / 2000 - shares)).max() < 0.05
assert np.allclose(scores, theirs(context, logits)[1][0].numpy()[draws], atol=1e-3)
compare(
    "one token",
    lambda: draw(logits.numpy(), is_seen, seeds(1)),
    "Transformers",
    lambda: theirs(context, logits),
)
