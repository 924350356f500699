"""Finds the paragraphs that are nearest in meaning to a question, with MiniLM and `lw.topk`.

    python examples/semantic_search.py "How do I use fewer cores?"
    python examples/semantic_search.py "When is the rent due?" notes/ lease.txt

The result is checked against ONNX Runtime with NumPy, and the two are timed.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from comparison import compare_times, open_session
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lanewise as lw

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MANUAL = Path(__file__).resolve().parents[1] / "docs"
MAX_TOKENS = 256
BATCH_SIZE = 16
RESULTS = 3


class Paragraph(NamedTuple):
    file: Path
    text: str


@lw.jit(fullgraph=True)
def mean_pool(states, mask):
    """One unit vector for each text: the direction of the mean of its tokens' states."""
    total = (states * mask[:, :, None].astype(np.float32)).sum(axis=1)
    return total / np.sqrt((total * total).sum(axis=1, keepdims=True))


@lw.jit(fullgraph=True)
def best_matches(vectors, query, count):
    return lw.topk(vectors @ query, count)


class Search:
    """An index of texts. The next class is the same search, on the incumbent."""

    def __init__(self, model, tokenizer):
        self.model, self.tokenizer = model, tokenizer

    def embed(self, inputs):
        return mean_pool(self.model(**inputs), inputs["attention_mask"])

    def rank(self, query, count):
        return best_matches(self.vectors, query, count)

    def tokenize(self, texts):
        encodings = self.tokenizer.encode_batch(texts)
        return {
            "input_ids": np.array([encoding.ids for encoding in encodings]),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
            "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
        }

    def index(self, texts):
        batches = [texts[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE)]
        self.vectors = np.concatenate([self.embed(self.tokenize(batch)) for batch in batches])

    def find(self, question):
        """The cosine similarities of the best texts, and their positions in the index."""
        (query,) = self.embed(self.tokenize([question]))
        return self.rank(query, min(RESULTS, len(self.vectors)))


class IncumbentSearch(Search):
    def embed(self, inputs):
        (states,) = self.model.run(None, inputs)
        mask = inputs["attention_mask"].astype(np.float32)
        total = (states * mask[:, :, None]).sum(axis=1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def rank(self, query, count):
        scores = self.vectors @ query
        best = np.argpartition(scores, -count)[-count:]
        best = best[np.argsort(-scores[best])]
        return scores[best], best


def read_paragraphs(paths):
    """The paragraphs of the files, and of the .md and .txt files in the folders."""
    files = []
    for path in paths:
        if path.is_dir():
            files += sorted([*path.rglob("*.md"), *path.rglob("*.txt")])
        elif path.exists():
            files.append(path)
        else:
            sys.exit(f"{path} does not exist. Name text files, or folders that hold some.")
    paragraphs = []
    for file in files:
        content = file.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in content:
            sys.exit(f"{file} is not UTF-8 text. Save it as plain text first.")
        if file.suffix == ".md":
            # Code, headings and tables are not prose.
            content = re.sub(r"(?ms)^```.*?^```|^[#|][^\n]*", "", content)
        for block in re.split(r"\n\s*\n", content):
            if block.strip():
                paragraphs.append(Paragraph(file, " ".join(block.split())))
    if not paragraphs:
        sys.exit("There is no text to search. Name text files, or folders of .md and .txt files.")
    return paragraphs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="Can a model run without Python?")
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[MANUAL], help="files or folders (default: docs/)"
    )
    arguments = parser.parse_args()
    question = arguments.question

    # A batch is padded to its longest text, so texts of similar lengths go together.
    paragraphs = sorted(read_paragraphs(arguments.paths), key=lambda paragraph: len(paragraph.text))
    texts = [paragraph.text for paragraph in paragraphs]

    model_path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding(pad_to_multiple_of=8)  # `mean_pool` is traced for each shape.

    ours = Search(lw.compile(model_path), tokenizer)
    ours.index(texts)
    scores, positions = ours.find(question)
    for score, position in zip(scores, positions, strict=True):
        paragraph = paragraphs[position]
        print(f"{score:.2f}  {paragraph.file.name}: {paragraph.text[:200]}")

    theirs = IncumbentSearch(open_session(model_path), tokenizer)
    theirs.index(texts)
    np.testing.assert_allclose(ours.vectors, theirs.vectors, atol=1e-4)
    # Equal paragraphs may come in either order, so it is the scores that must agree.
    np.testing.assert_allclose(scores, theirs.find(question)[0], atol=1e-4)

    incumbent = "ONNX Runtime with NumPy"
    print(f"\nThe embeddings and the best scores agree with {incumbent}.")
    job = f"Indexing {len(texts)} paragraphs"
    compare_times(job, lambda: ours.index(texts), incumbent, lambda: theirs.index(texts))
    compare_times("A query", lambda: ours.find(question), incumbent, lambda: theirs.find(question))


if __name__ == "__main__":
    main()
