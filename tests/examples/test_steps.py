"""The steps around each example's model. These need no download."""

import wave

import numpy as np
import pytest


@pytest.fixture
def search(import_example):
    return import_example("semantic_search")


@pytest.fixture
def reading(import_example):
    return import_example("read_text")


@pytest.fixture
def voice(import_example):
    return import_example("voice_activity")


def test_pooling_leaves_out_the_padding(search):
    states = np.float32([[[3, 0], [0, 4], [9, 9]], [[0, 2], [9, 9], [9, 9]]])
    pooled = search.mean_pool(states, np.array([[1, 1, 0], [1, 0, 0]]))
    np.testing.assert_allclose(pooled, [[0.6, 0.8], [0, 1]], atol=1e-6)


def test_a_folder_gives_the_prose_of_its_files(search, tmp_path):
    (tmp_path / "a.md").write_text("# Title\n\nOne\nline.\n\n```\ncode\n\nmore\n```\n\n| cell |\n")
    (tmp_path / "b.txt").write_bytes(b"Two.\r\n\r\n# Three.")
    texts = [paragraph.text for paragraph in search.read_paragraphs([tmp_path])]
    assert texts == ["One line.", "Two.", "# Three."]


@pytest.mark.parametrize(
    "content, message", [(None, "does not exist"), (b" \n", "no text"), (b"PK\0", "not UTF-8")]
)
def test_a_file_with_no_text_is_explained(search, tmp_path, content, message):
    if content is not None:
        (tmp_path / "notes").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        search.read_paragraphs([tmp_path / "notes"])


def test_only_a_blank_lets_a_letter_repeat(reading):
    columns = np.eye(3)[[1, 1, 0, 1, 2, 2, 0]]
    assert reading.decode(columns, ["", "a", "b"]) == "aab"
    assert reading.decode(columns * 0.4, ["", "a", "b"]) == ""


@pytest.mark.parametrize("angle", [-20, 0, 20])
def test_a_box_follows_the_slope_of_its_line(reading, angle):
    corners = reading.cv2.boxPoints(((150, 100), (200, 20), angle)).round().astype(np.int32)
    text_map = reading.cv2.fillPoly(np.zeros((200, 300), np.float32), [corners], 1)
    (box,) = reading.find_boxes(text_map)
    assert box.angle == pytest.approx(angle, abs=1)
    line = reading.crop(text_map, box)
    assert line[20:28, 30:-30].min() > 0.9 and line[:8].max() == line[-8:].max() == 0


def test_level_boxes_are_read_from_the_left(reading):
    boxes = [reading.Box(x, y, 40, 20, 0) for x, y in [(10, 52), (90, 48), (10, 80)]]
    assert reading.in_reading_order(boxes[::-1]) == boxes


def test_images_open_as_a_viewer_shows_them(reading, tmp_path):
    path = tmp_path / "image.png"
    reading.Image.new("RGBA", (2, 2)).save(path)
    assert reading.open_image(path).getpixel((0, 0)) == (255, 255, 255, 255)
    reading.Image.fromarray(np.full((2, 2), 0x4000, np.uint16)).save(path)
    assert reading.open_image(path).getpixel((0, 0)) == (64, 64, 64, 255)
    path.write_text("not an image")
    with pytest.raises(SystemExit, match="Name an image"):
        reading.open_image(path)


@pytest.mark.parametrize(
    "rate, channels, width", [(8000, 1, 1), (16_000, 1, 2), (44_100, 2, 2), (48_000, 2, 3)]
)
def test_any_wav_becomes_one_channel_at_16_khz(voice, tmp_path, rate, channels, width):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 200 * np.arange(rate // 10) / rate)

    samples = np.round(tone(rate) * 2 ** (8 * width - 1)).astype("<i4").repeat(channels)
    if width == 1:
        samples += 128  # Only 8-bit samples are unsigned.
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(samples.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    audio = voice.read_wav(tmp_path / "tone.wav")
    assert audio.dtype == np.float32
    np.testing.assert_allclose(audio[50:-50], tone(16_000)[50:-50], atol=0.01)


@pytest.mark.parametrize("content", [b"ID3 and so on", b"RIFF", b""])
def test_another_format_is_explained(voice, tmp_path, content):
    (tmp_path / "song.mp3").write_bytes(content)
    with pytest.raises(SystemExit, match="Convert it with"):
        voice.read_wav(tmp_path / "song.mp3")


def test_only_a_long_pause_ends_speech(voice):
    probabilities = [0.4, 0.9, 0.1, 0.4, *[0.1] * 10, 0.9]
    chunks = np.array(list(voice.speech_segments(probabilities))) * voice.RATE / voice.CHUNK
    np.testing.assert_allclose(chunks, [[1, 4], [14, 15]])


@pytest.mark.parametrize("name", ["our_sampler", "their_sampler"])
def test_a_sampler_draws_from_the_penalized_nucleus(import_example, name):
    generation = import_example("generate_text")
    logits, is_seen = np.float32([[2.2, 2, 1.9, -1]]), np.array([[True, False, False, True]])
    penalty = generation.REPETITION_PENALTY
    weights = np.exp([2.2 / penalty, 2, 1.9, -penalty])
    sampler = getattr(generation, name)
    draws = [sampler(logits, is_seen, np.array([seed])) for seed in range(2000)]
    tokens, log_probabilities, likeliest = np.hstack(draws)
    tokens = tokens.astype(int)

    nucleus = weights[:3] ** (1 / generation.TEMPERATURE)
    np.testing.assert_allclose(np.bincount(tokens) / 2000, nucleus / nucleus.sum(), atol=0.04)
    np.testing.assert_allclose(np.exp(log_probabilities), weights[tokens] / weights.sum(), 1e-5)
    assert (likeliest == 1).all()
