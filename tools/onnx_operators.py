"""Writes the table of ONNX operators, from the importer's registry and ONNX's schemas.

python tools/onnx_operators.py > docs/onnx-operators.md
"""

from collections import defaultdict

import onnx

import lanewise.frontends.onnx.operators  # noqa: F401  It fills the table of translations.
from lanewise.frontends.onnx.registry import OLDEST_OPSET, TRANSLATIONS, translation_of
from lanewise.frontends.onnx.schemas import NEWEST_OPSET, schema_of

NOTES = {
    "Attention": "Windows, key counts and the scores output go through the function body.",
    "AveragePool": "With `ceil_mode`, what hangs past the padding never counts, as in torch.",
    "DFT": "Each transform length gets a plan of its own.",
    "DequantizePacked": "Only the formats with blocks of 32 elements.",
    "Dropout": "With a `seed`, a model's first call draws what `onnx.reference` does.",
    "LayerNormalization": "Also at older opsets, where ONNX Runtime's optimiser writes it.",
    "Loop": "It is unrolled if it carries a sequence, or if data decides the shape of a row.",
    "NonMaxSuppression": "Each limit and threshold gets a plan of its own.",
    "Resize": "Each value of `scales` gets a plan of its own. `sizes` may be data.",
    "Scan": "Not opset 8's `sequence_lens`.",
    "com.microsoft.Attention": "Not `do_rotary`, a shared cache buffer, or a mask with four axes.",
    "com.microsoft.GroupQueryAttention": (
        "Not quantized or sliding caches, norms of the query and key, `causal=0`, or `qk_output`."
    ),
    "com.microsoft.MultiHeadAttention": (
        "Not packed inputs, a shared cache buffer, `cache_indirection`, or the `qk` output."
    ),
    "com.microsoft.RotaryEmbedding": "Not `is_packed_batching`, or a `scale` other than 1.",
}

INTRODUCTION = f"""\
# ONNX operators

<!-- Generated: python tools/onnx_operators.py > docs/onnx-operators.md -->

[`lw.compile`](models.md) reads opsets {OLDEST_OPSET} to {NEWEST_OPSET}, and gives each operator \
the meaning that it has in the model's
opset. It takes an older opset if none of the model's operators changed before {OLDEST_OPSET}.

Tensors hold bool, integers of 8 to 64 bits, float16, bfloat16, float32 or float64. Strings, complex
numbers and the narrower types are refused. Sequences and optionals work inside a model, but not as
its inputs or outputs. An operator that is refused, or is not on this page, is named in the error.
That includes the training operators, `ai.onnx.preview` and `ai.onnx.ml`.

## ONNX's node cases

Of the 2,009 cases in ONNX 1.24 whose inputs and outputs are plain numbers, 1,960 pass and 39 are
refused. In the other 10, the stored values are not ones that the specification requires:

| Cases | Why |
|---|---|
| 6 of `Bernoulli` | The specification calls it non-deterministic even with a seed. \
The stored draws depend on NumPy's global generator, and not on the model. |
| 2 of the inverse `DFT` | They store a float32 FFT's error of 1.9e-7 where the exact answer is 0, \
and allow only 1e-7. lanewise gives 0. |
| `attention_4d_causal_fp16_expanded` | Its softmax was rounded to float16 at each step. \
Rounded once, as here, it moves 2 of 192 results just past the tolerance. |
| A 3-d `AveragePool` with `ceil_mode` and `count_include_pad` | It has no padding, but its \
divisor counts a window's overhang as padding. ONNX Runtime gives lanewise's answer. |

`LANEWISE_TEST_ALL_NODE_CASES=1 pytest tests/frontends/onnx/test_node_cases.py` runs them all.
It compares the last four with corrected values, at their own tolerances.

## The default domain

*Opsets* are those in which the operator's definition changed. A *native* operator has a translation
of its own. One that runs by its *function body* is expanded as ONNX defines it.
"""


def support_of(operator: str, opset: int) -> str:
    if translation_of(operator, opset):
        return "native"
    schema = schema_of(operator, "", opset)
    return "function body" if schema and schema.has_body else "refused"


def page() -> str:
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].add(max(schema.since_version, OLDEST_OPSET))
    lines = [INTRODUCTION, "| Operator | Opsets | Support | Notes |", "|---|---|---|---|"]
    for operator in sorted(versions):
        opsets = defaultdict(list)
        for opset in sorted(versions[operator]):
            opsets[support_of(operator, opset)].append(str(opset))
        for support, numbers in opsets.items():
            note = NOTES.get(operator, "")
            lines.append(f"| `{operator}` | {', '.join(numbers)} | {support} | {note} |")
    lines += ["", "## ONNX Runtime's operators", "", "| Operator | Notes |", "|---|---|"]
    for title in sorted(set(TRANSLATIONS) - set(versions)):
        lines.append(f"| `{title}` | {NOTES.get(title, '')} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
