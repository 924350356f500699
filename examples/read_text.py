"""Reads the text in an image, with the two PaddleOCR networks that RapidOCR's wheel holds.

    python examples/read_text.py receipt.jpg

One network marks the pixels that are text, and the other reads each line. With no image, the
program draws one. The result is checked against ONNX Runtime, and timed beside it and RapidOCR.
"""

import argparse
import difflib
import sys
from importlib.resources import files
from typing import NamedTuple

import cv2
import numpy as np
import onnx
from comparison import compare_times, open_session
from PIL import Image, ImageDraw, ImageFont, ImageOps
from rapidocr import RapidOCR

import lanewise as lw

DETECTOR = str(files("rapidocr") / "models" / "PP-OCRv6_det_small.onnx")
RECOGNIZER = str(files("rapidocr") / "models" / "PP-OCRv6_rec_small.onnx")

# These are RapidOCR's settings for the two networks.
MIN_SIDE, MAX_SIDE = 736, 2000
PIXEL_THRESHOLD, LINE_THRESHOLD = 0.3, 0.5
UNCLIP_RATIO = 1.6
LINE_HEIGHT = 48

SAMPLE_LINES = [
    "Harbour Street Bakery",
    "2 rye loaves at 4.50 each",
    "1 lemon tart at 3.25",
    "Total to pay: 12.25",
    "Thank you, and come again!",
]


class Box(NamedTuple):
    """A line of text on the page, in pixels. It slopes down to the right by `angle` degrees."""

    x: float
    y: float
    width: float
    height: float
    angle: float


def read_page(image, detector, recognizer, alphabet):
    """The lines of text in a BGR image, in reading order."""
    page = fit_to_detector(image)
    text_map = detector(network_input(page))[0, 0]
    lines = []
    for box in in_reading_order(find_boxes(text_map)):
        (probabilities,) = recognizer(network_input(crop(page, box)))
        lines.append(decode(probabilities, alphabet))
    return [line for line in lines if line]


def fit_to_detector(image):
    """The detector takes sides that are multiples of 32, and misses text that is very small."""
    height, width = image.shape[:2]
    scale = min(max(1, MIN_SIDE / min(height, width)), MAX_SIDE / max(height, width))
    size = [32 * max(1, round(side * scale / 32)) for side in (width, height)]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def network_input(image):
    """A batch of one image, with its channels first and its values from -1 to 1."""
    return image.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 127.5 - 1


def find_boxes(text_map):
    """A box around each patch of pixels that the detector takes for text."""
    is_text = (text_map > PIXEL_THRESHOLD).astype(np.uint8)
    outlines, _ = cv2.findContours(is_text, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    boxes = []
    for outline in outlines:
        (x, y), (width, height), angle = cv2.minAreaRect(outline)
        if min(width, height) < 3:
            continue
        # OpenCV may call either side the width. Ours is the one that is nearer to horizontal.
        quarter_turns = round(angle / 90)
        if quarter_turns % 2:
            width, height = height, width
        # The detector was trained to mark a shrunken core of each line, so the box must grow.
        margin = UNCLIP_RATIO * width * height / (width + height)
        boxes.append(Box(x, y, width + margin, height + margin, angle - 90 * quarter_turns))
    return boxes


def in_reading_order(boxes):
    """From top to bottom, and from left to right among boxes that are level with each other."""
    rows = []
    for box in sorted(boxes, key=lambda box: box.y):
        if rows and box.y - rows[-1][0].y < box.height / 2:
            rows[-1].append(box)
        else:
            rows.append([box])
    return [box for row in rows for box in sorted(row, key=lambda box: box.x)]


def crop(page, box):
    """The box's pixels, turned level and scaled to the height that the recognizer takes."""
    width, height = round(box.width), round(box.height)
    transform = cv2.getRotationMatrix2D((box.x, box.y), box.angle, scale=1)
    transform[:, 2] += (width / 2 - box.x, height / 2 - box.y)
    line = cv2.warpAffine(page, transform, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(line, (max(16, round(width * LINE_HEIGHT / height)), LINE_HEIGHT))


def decode(probabilities, alphabet):
    """Greedy CTC: each column's likeliest class, without repeats or the blank, which is class 0."""
    classes = probabilities.argmax(axis=1)
    is_kept = (classes != 0) & (np.diff(classes, prepend=0) != 0)
    if not is_kept.any() or probabilities[is_kept, classes[is_kept]].mean() < LINE_THRESHOLD:
        return ""
    return "".join(alphabet[index] for index in classes[is_kept]).strip()


def read_alphabet():
    """The recognizer's classes: the blank, the characters that its file lists, and a space."""
    metadata = {entry.key: entry.value for entry in onnx.load(RECOGNIZER).metadata_props}
    return ["", *metadata["character"].splitlines(), " "]


def open_image(path):
    """The image as a viewer shows it: upright, and with white behind what is transparent."""
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error}. Name an image, such as a PNG or JPEG file.")
    if upright.mode.startswith("I;16"):  # Pillow would clip a 16-bit scan, and not scale it.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))


def draw_sample():
    """A receipt that lies a little askew."""
    image = Image.new("RGB", (640, 480), "ivory")
    font = ImageFont.load_default(size=36)
    ImageDraw.Draw(image).text((60, 80), "\n".join(SAMPLE_LINES), "black", font, spacing=30)
    return image.rotate(3, Image.Resampling.BICUBIC, fillcolor="ivory")


def on_onnx_runtime(path):
    session = open_session(path)
    return lambda images: session.run(None, {"x": images})[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", help="a photo, scan or screenshot")
    arguments = parser.parse_args()
    picture = open_image(arguments.image) if arguments.image else draw_sample()
    image = cv2.cvtColor(np.asarray(picture.convert("RGB")), cv2.COLOR_RGB2BGR)
    alphabet = read_alphabet()

    our_networks = lw.compile(DETECTOR), lw.compile(RECOGNIZER)

    def ours():
        return read_page(image, *our_networks, alphabet)

    lines = ours()
    print("\n".join(lines) or "The image has no text.")

    their_networks = on_onnx_runtime(DETECTOR), on_onnx_runtime(RECOGNIZER)

    def theirs():
        return read_page(image, *their_networks, alphabet)

    np.testing.assert_equal(lines, theirs())
    print("\nThe same steps on ONNX Runtime read the same text.")

    rapidocr = RapidOCR(
        params={
            "Det.model_path": DETECTOR,
            "Rec.model_path": RECOGNIZER,
            "Global.use_cls": False,  # Like this program, it then expects upright text.
            "Global.log_level": "error",
            "EngineConfig.onnxruntime.intra_op_num_threads": lw.get_num_threads(),
        }
    )
    # RapidOCR crops and pads the lines in its own way, so it may read hard ones differently.
    rapidocr_lines = getattr(rapidocr(image), "txts", None) or []
    words = difflib.SequenceMatcher(
        a=" ".join(lines).split(), b=" ".join(rapidocr_lines).split(), autojunk=False
    )
    print(f"RapidOCR agrees on {words.ratio():.0%} of the words.")

    compare_times("The page", ours, "ONNX Runtime", theirs)
    compare_times("The page", ours, "RapidOCR", lambda: rapidocr(image))


if __name__ == "__main__":
    main()
