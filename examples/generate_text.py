"""Answers a question with SmolLM2 in 4 bits, using `model.stream` and `lw.sample`.

    python examples/export_smollm2.py
    python examples/generate_text.py "Why is the sea salty?"

The export is needed once. The result is checked against ONNX Runtime with NumPy, and the two
are timed.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from comparison import compare_times, open_session
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import lanewise as lw

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_TEMPLATE = """\
<|im_start|>system
You are a helpful AI assistant.<|im_end|>
<|im_start|>user
{question}<|im_end|>
<|im_start|>assistant
"""
END_TOKEN = 2  # <|im_end|>
VOCABULARY_SIZE = 49_152
REPETITION_PENALTY, TEMPERATURE, TOP_P = 1.15, 0.2, 0.9


class Choice(NamedTuple):
    token: int
    log_probability: float  # After the penalty, and before the temperature and top-p.
    likeliest_token: int


def penalize(logits, is_seen):
    """Makes the tokens that are already in the answer less likely."""
    lowered = np.where(logits > 0, logits / REPETITION_PENALTY, logits * REPETITION_PENALTY)
    return np.where(is_seen, lowered, logits)


@lw.jit(fullgraph=True)
def our_sampler(logits, is_seen, seeds):
    """A token for each row, its log-probability, and the likeliest token, in one native call."""
    logits = penalize(logits, is_seen)
    tokens = lw.sample(logits, temperature=TEMPERATURE, top_p=TOP_P, rng=seeds)
    chosen = np.take_along_axis(logits, tokens[:, None], axis=1)[:, 0]
    return tokens, chosen - lw.logsumexp(logits), logits.argmax(axis=1)


def their_sampler(logits, is_seen, seeds):
    """The same in NumPy, for one row. A seed gives another token here, by the same odds."""
    (logits,) = penalize(logits, is_seen)
    shifted = logits - logits.max()
    order = np.argsort(-shifted)
    cumulative = np.cumsum(np.exp(shifted[order] / TEMPERATURE))
    nucleus = cumulative[: np.searchsorted(cumulative, TOP_P * cumulative[-1]) + 1]
    draw = np.random.default_rng(seeds).random(1)
    tokens = order[np.searchsorted(nucleus, draw * nucleus[-1])]
    return tokens, shifted[tokens] - np.log(np.exp(shifted).sum()), order[:1]


def empty_cache(model):
    """The keys and values of no tokens. Their axes are batch, head, token and channel."""
    return {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in model.inputs
        if port.name.startswith("past")
    }


def our_stream(model, cache):
    """The stream keeps the cache, and appends each step's keys and values to it in place."""
    feedback = {name.replace("past", "present"): name for name in cache}
    return model.stream(feedback, cache)


def their_stream(session, cache):
    cache = dict(cache)
    output_names = ["logits", *(name.replace("past", "present") for name in cache)]

    def step(**inputs):
        logits, *present = session.run(output_names, inputs | cache)
        cache.update(zip(list(cache), present, strict=True))
        return logits

    return step


def generate(step, sampler, prompt, seeds, answer=None):
    """Yields a choice for each seed, or until the model ends its turn.

    Given an answer, the text goes on with that answer's tokens, whatever the sampler chose. Two
    engines then do the same work, and their steps can be compared.
    """
    is_seen = np.zeros((1, VOCABULARY_SIZE), bool)
    new_tokens, length = prompt, 0
    for index, seed in enumerate(seeds):
        length += len(new_tokens)
        logits = step(
            input_ids=np.array([new_tokens]),
            attention_mask=np.ones((1, length), np.int64),
            position_ids=np.arange(length - len(new_tokens), length)[None],
        )
        results = sampler(logits[:, -1], is_seen, np.array([seed]))
        choice = Choice(*(result.item() for result in results))
        yield choice
        new_tokens = [answer[index] if answer else choice.token]
        is_seen[0, new_tokens] = True
        if new_tokens == [END_TOKEN]:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="Why is the sea salty?")
    parser.add_argument("--model", type=Path, default="smollm2-int4.onnx", help="the exported file")
    parser.add_argument("--max-tokens", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.max_tokens < 1 or arguments.seed < 0:
        parser.error("--max-tokens must be at least 1, and --seed at least 0")
    if not arguments.model.is_file():
        sys.exit(f"{arguments.model} does not exist. Write it with examples/export_smollm2.py.")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt = tokenizer.encode(CHAT_TEMPLATE.format(question=arguments.question)).ids
    seeds = np.random.default_rng(arguments.seed).integers(2**62, size=arguments.max_tokens)
    model = lw.compile(arguments.model)
    cache = empty_cache(model)

    choices, text = [], DecodeStream(skip_special_tokens=True)
    for choice in generate(our_stream(model, cache), our_sampler, prompt, seeds):
        print(text.step(tokenizer, choice.token) or "", end="", flush=True)
        choices.append(choice)
    log_probability = sum(choice.log_probability for choice in choices)
    print(f"\n\n{len(choices)} tokens, with a log-probability of {log_probability:.1f}.")

    answer = [choice.token for choice in choices]
    session = open_session(arguments.model)

    def ours():
        return list(generate(our_stream(model, cache), our_sampler, prompt, seeds, answer))

    def theirs():
        return list(generate(their_stream(session, cache), their_sampler, prompt, seeds, answer))

    # Both engines round the activations to 8 bits at every step, so close calls can differ.
    differences = sum(
        our_choice.likeliest_token != their_choice.likeliest_token
        for our_choice, their_choice in zip(choices, theirs(), strict=True)
    )
    print(f"ONNX Runtime has another likeliest token at {differences} of those steps.")
    assert differences <= 1 + len(choices) // 5
    job = f"{len(answer)} tokens after a prompt of {len(prompt)}"
    compare_times(job, ours, "ONNX Runtime with NumPy", theirs)


if __name__ == "__main__":
    main()
