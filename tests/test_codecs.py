import json
import math
import zlib
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate, product
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
import torch.nn.functional as F
from helpers import rewritten
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import dctn, idctn

import dctoolkit
from dctoolkit import FileFormatError
from dctoolkit.codecs import entropy, lossy
from dctoolkit.codecs.avif import Avif
from dctoolkit.codecs.dct import Dct, transform
from dctoolkit.codecs.decoders import decoded
from dctoolkit.images.normalisation import ValueSpace

FIXTURES = {
    name: Path(__file__).with_name(f"format-3-{name}.safetensors") for name in ("dct", "avif")
}


def space(channels):
    means = tuple(0.4 + 0.05 * channel for channel in range(channels))
    return ValueSpace(low=(0.0,) * channels, high=(1.0,) * channels, mean=means, std=means)


def pictures(count, channels, size):
    """Smooth shapes with a little grain."""
    random = torch.Generator().manual_seed(0)
    shapes = F.interpolate(
        torch.rand(count, channels, 5, 5, generator=random), size, mode="bilinear"
    )
    return (shapes * 235 + torch.rand(shapes.shape, generator=random) * 20).byte()


def codecs(channels, size, each):
    shared = {"space": space(channels), "image_bytes": each}
    return {"dct": Dct(**shared), "avif": Avif(**shared, tile=size)}


def test_the_transform_is_the_orthonormal_dct():
    images = torch.randn(2, 3, 5, 8)
    wanted = torch.from_numpy(dctn(images.numpy(), axes=(1, 2, 3), norm="ortho"))
    torch.testing.assert_close(transform(images), wanted)
    torch.testing.assert_close(transform(wanted, inverse=True), images)


@settings(max_examples=30)
@given(st.tuples(*[st.integers(1, 6)] * 4), st.sampled_from([0, 0.2, 3, 500, 1e6]))
def test_entropy_coding_loses_nothing(shape, spread):
    values = np.random.default_rng(0).laplace(0, spread, shape).clip(-32767, 32767).astype("i2")
    assert np.array_equal(entropy.unpack(entropy.pack(values), shape), values)


def test_entropy_coding_comes_near_the_entropy():
    values = np.random.default_rng(0).choice([-1, 0, 1], (1, 8, 8, 4000), p=[0.1, 0.8, 0.1])
    least = values.size * -(0.2 * math.log2(0.1) + 0.8 * math.log2(0.8)) / 8
    assert len(entropy.pack(values.astype("i2"))) == pytest.approx(least, rel=0.015)


@pytest.mark.parametrize(("name", "channels"), [("dct", 1), ("dct", 4), ("avif", 1), ("avif", 3)])
def test_more_bytes_give_truer_images(name, channels, monkeypatch):
    monkeypatch.setattr(lossy, "PIECE_VALUES", 7 * channels * 20 * 27)  # the last piece is short
    pixels, errors = pictures(12, channels, (20, 27)), []
    for budget in (1200, 3000):
        coded = codecs(channels, (20, 27), 0)[name].write(pixels, (20, 27), budget)
        assert 0.96 * budget <= len(coded.data) <= budget
        errors.append((decoded(coded).float() - pixels).abs().mean())
    assert errors[1] < min(errors[0], 8)


@pytest.mark.parametrize("name", ["dct", "avif"])
def test_a_method_sees_the_loss_and_gets_a_gradient_through_it(name):
    pixels = pictures(30, 3, (32, 32))
    codec = codecs(3, (32, 32), 60)[name].calibrated(pixels)
    tiles = space(3).normalise(pixels).requires_grad_()
    seen, stored = codec.decode(tiles, (32, 32)), decoded(codec.write(pixels, (32, 32), 1800))
    if name == "dct":
        assert (space(3).quantise(seen).float() - stored).abs().mean() < 0.5
    lost = (space(3).normalise(stored) - tiles).std().item()
    assert (seen - tiles).std().item() == pytest.approx(lost, rel=0.3)
    assert codec.bits(tiles) == pytest.approx(8 * 1800, rel=0.25)
    seen.sum().backward()
    assert tiles.grad.eq(1).all()


def test_projection_holds_noisy_steps_to_their_bytes():
    pixels = pictures(30, 3, (32, 32))
    codec = codecs(3, (32, 32), 100)["dct"].calibrated(pixels)
    held, free = (space(3).normalise(pixels) for _ in range(2))
    for _ in range(30):
        noise = torch.randn_like(held) * codec.step / 1000
        codec.project_(held.add_(noise), space(3))
        space(3).clamp_(free.add_(noise))
    assert codec.bits(free) > 2 * 8 * 3000
    assert codec.bits(held) == pytest.approx(8 * 3000, rel=0.1)


def read_as_documented(piece, count, channels, height, width):
    """The coefficients of a `dct` piece, by docs/file-format.md alone."""
    edges = sorted({0, *(n * 2**k for n in (1, 3) for k in range(16) if n * 2**k <= 32768)})
    length = int.from_bytes(piece[:4], "little")
    side, words = zlib.decompress(piece[4 : 4 + length]), np.frombuffer(piece[4 + length :], "<u4")
    words, tables = words.tolist(), []

    def bucket(x):
        return bisect_right(edges, x) - 1

    for table in (side[30 * n : 30 * n + 30] for n in range(30)):
        most = edges[max([1, *(b for b in range(30) if table[b])]) + 1] - 1
        codes = [table[bucket(abs(s))] for s in range(-most, most + 1)]
        weights = [(16, 19, 23, 27)[t % 4] * 2 ** (t // 4) for t in codes]
        total = sum(weights)
        frequencies = [1 + w * (2**24 - len(weights)) // total for w in weights]
        frequencies[most] += 2**24 - sum(frequencies)
        tables.append((most, list(accumulate(frequencies, initial=0))))
    neighbours = [(3, 0, 1), (3, 1, 0), (2, 0, 2), (2, 1, 1), (2, 2, 0), (1, 0, 3), (1, 1, 2)]
    neighbours += [(1, 2, 1), (1, 3, 0), (1, -1, 2), (1, 2, -1)]
    values, x = np.zeros((count, channels, height + 1, width + 1), int), words.pop() << 32
    x += words.pop()
    for prior, (c, d) in zip(
        side[900:], product(range(channels), range(height + width - 1)), strict=True
    ):
        todo = []
        for row, image in product(range(height), range(count)):
            if prior and 0 <= d - row < width:
                near = [(w, row - up, d - row - left) for w, up, left in neighbours]
                near = [(w, abs(values[image, c, i, j])) for w, i, j in near if min(i, j) >= 0]
                total = 256 * sum(w * min(127, size) for w, size in near) + 8 * edges[prior]
                todo.append((bucket(total // (sum(w for w, _ in near) + 8)), row, image))
        for table, row, image in sorted(todo):
            most, starts = tables[table]
            symbol = bisect_right(starts, x % 2**24) - 1
            x = (starts[symbol + 1] - starts[symbol]) * (x >> 24) + x % 2**24 - starts[symbol]
            x = (x << 32) + words.pop() if x < 2**32 and words else x
            values[image, c, row, d - row] = symbol - most
    assert (x, words) == (0, [])
    return values[:, :, :height, :width]


def test_the_documentation_is_enough_to_read_a_file():
    with safetensors.safe_open(FIXTURES["dct"], "np") as file:
        coding = json.loads(file.metadata()["dctoolkit"])["coding"]
        values = read_as_documented(file.get_tensor("coded").tobytes()[4:], *coding["shape"])
    levels = 128 + coding["step"] * idctn(values, axes=(1, 2, 3), norm="ortho")
    assert abs(levels.clip(0, 255) - dctoolkit.load(FIXTURES["dct"]).images.numpy()).max() < 0.51


@pytest.mark.parametrize(("name", "size"), [("dct", (10, 12)), ("avif", (120, 160))])
def test_version_3_files_open(name, size, tmp_path):
    """They were written once, and must never be written again."""
    loaded = dctoolkit.load(FIXTURES[name])
    assert loaded.labels.tolist() == [0, 0, 1, 1, 1]
    down, across = torch.meshgrid(*(torch.linspace(0, 1, side) for side in size), indexing="ij")
    ramps = [torch.stack([down, across, torch.full(size, n / 4)]) * 255 for n in range(5)]
    assert (loaded.images - torch.stack(ramps)).abs().mean() < 2
    loaded.save(tmp_path / "again")
    assert dctoolkit.load(tmp_path / "again").contents.coded == loaded.contents.coded


@pytest.mark.parametrize("name", FIXTURES)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h, t: h["coding"]["shape"].__setitem__(0, 10**7), "more than its bytes can hold"),
        (lambda h, t: h["coding"].update(shape=[5, 3, 10**5, 10**5]), "past the limit"),
        (lambda h, t: h["coding"].update(tile=[10**5, 10**5]), "out of range"),
        (lambda h, t: h["coding"].update(codec="os.system"), "codec that this release lacks"),
        (lambda h, t: h.update(counts=[10**12, 5 - 10**12]), "do not add up"),
        (lambda h, t: t.update(coded=t["coded"][:-4].clone()), "cut short"),
        (lambda h, t: t.update(other=t.pop("coded")), "lacks the bytes"),
    ],
)
def test_a_false_claim_is_refused(name, change, cause, tmp_path):
    with pytest.raises(FileFormatError, match=cause):
        dctoolkit.load(rewritten(FIXTURES[name], tmp_path / "bad", change))


def test_flat_images_are_padded_to_what_a_reader_accepts(monkeypatch):
    monkeypatch.setattr(lossy, "PIECE_VALUES", 2**20)
    pixels = torch.full((64, 1, 256, 256), 128, dtype=torch.uint8)
    coded = codecs(1, (8, 8), 0)["avif"].write(pixels[:, :, :8, :8], (256, 256), 10**6)
    assert len(coded.data) == 3 * 2**20 // 2048
    assert torch.equal(decoded(coded), pixels)


@pytest.mark.parametrize("name", FIXTURES)
@settings(max_examples=80)
@given(data=st.data())
def test_any_coded_bytes_give_a_working_set_or_a_clear_error(name, tmp_path_factory, data):
    def change(header, tensors):
        coded, coding = tensors["coded"].clone(), header["coding"]
        kind = data.draw(st.sampled_from(["bytes", "length", "shape", "tile"]))
        if kind == "bytes":
            for place in data.draw(
                st.lists(st.integers(0, len(coded) - 1), min_size=1, max_size=3)
            ):
                coded[place] = data.draw(st.integers(0, 255))
        elif kind == "length":
            length = data.draw(st.integers(0, len(coded) - 4))
            coded[:4] = torch.tensor(list(length.to_bytes(4, "little")))
        else:
            coding[kind][data.draw(st.integers(0, len(coding[kind]) - 1))] = data.draw(
                st.integers(-1, 20)
            )
        tensors["coded"] = coded

    path = rewritten(FIXTURES[name], tmp_path_factory.getbasetemp() / "fuzzed", change)
    with suppress(FileFormatError):
        loaded = dctoolkit.load(path)
        assert loaded[4][0].shape == loaded.shape
