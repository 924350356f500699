import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import cpu_only, on_every_device
from tests.support.fourier import assert_close, signal
from tests.support.tools import need_module

pytestmark = on_every_device

FRAMINGS = [(400, 160, 400), (64, None, 40), (15, 4, 15), (34, 9, 21), (4096, 1000, 4096)]


@pytest.mark.parametrize("mode", ["reflect", "constant", "replicate", "circular"])
@pytest.mark.parametrize("size, hop, width", FRAMINGS)
def test_stft_matches_torch(mode, size, hop, width):
    torch = need_module("torch")
    x, window = signal((2, 18_002), "f8"), np.hamming(width)
    for center, source in ((True, x), (False, x), (True, x[0, ::-2])):
        expected = torch.stft(
            torch.tensor(source.copy()), size, hop, width, torch.tensor(window), center, mode,
            return_complex=True,
        )  # fmt: skip
        result = lw.fft.stft(source, size, hop, window=window, center=center, pad_mode=mode)
        assert_close(result, expected.numpy(), 2)


@pytest.mark.filterwarnings("ignore:The length of signal")
@pytest.mark.parametrize("size, hop, width", FRAMINGS)
@pytest.mark.parametrize("length", [None, 50, 30_000])
@cpu_only
def test_istft_matches_torch(size, hop, width, length):
    torch = need_module("torch")
    spectrum = torch.tensor(signal((2, size // 2 + 1, 21), "c8"))
    window = torch.hamming_window(width)
    if length == 30_000 and width < size:  # The last frame's padding then shows, uncovered.
        with pytest.raises(ValueError, match="no frame covers"):
            lw.fft.istft(spectrum, size, hop, window=window, length=length)
        return
    result = lw.fft.istft(spectrum, size, hop, window=window, length=length)
    expected = torch.istft(spectrum, size, hop, width, window, length=length)
    assert_close(result.numpy(), expected.numpy(), 2)


def test_round_trip_of_any_rank():
    x = signal((2, 3, 1000), "f4")
    assert_close(lw.fft.istft(lw.fft.stft(x, 128), 128, length=1000), x)


def test_reflection_does_not_repeat_the_edge():
    assert lw.fft.stft(np.arange(8.0), 4, 2)[0].tolist() == [4, 6, 14, 22, 24]


def test_bad_arguments():
    x = np.ones(20)
    for error, words, call in [
        (ValueError, "needs 33 samples", lambda: lw.fft.stft(x, 64)),
        (ValueError, "hop_length is 0", lambda: lw.fft.stft(x, 3)),
        (ValueError, "shape of window", lambda: lw.fft.stft(x, 8, window=x)),
        (ValueError, "pad_mode", lambda: lw.fft.stft(x, 8, pad_mode="edge")),
        (TypeError, "complex", lambda: lw.fft.stft(x + 1j, 8)),
        (TypeError, "must be complex", lambda: lw.fft.istft(np.ones((5, 3)), 8)),
        (ValueError, "no frame covers", lambda: lw.fft.istft(np.ones((5, 3), complex), 8, 9)),
    ]:
        with pytest.raises(error, match=words):
            call()
