"""Images whose values, shape or tags would be lost by reading each in the usual way."""

import struct
import zlib

import numpy as np
import pytest
import torch
from data_helpers import PETS, encoded, held, load, noise, put, tree
from helpers import pick
from PIL import Image

from dctoolkit import DataError, held_out

RAMP = np.arange(256).reshape(16, 16)


def ramps(root, scale, format="PNG"):
    """A full ramp and a dim one to train on, and the dim one to test on."""
    for name, levels in (("train/cat", RAMP), ("train/dog", RAMP // 2), ("test/dog", RAMP.T // 2)):
        put(root / name / f"0.{format.lower()}", encoded(scale(levels), format))
    return root


@pytest.mark.parametrize(
    ("scale", "format"),
    [
        (lambda levels: (levels * 4095 / 255).round().astype("u2"), "PNG"),
        (lambda levels: (levels * 1023 / 255).round().astype("u2"), "TIFF"),
        (lambda levels: (29_000 + 4 * levels).astype("u2"), "PNG"),
        (lambda levels: (8 * levels - 1000).astype("i4"), "TIFF"),
        (lambda levels: (levels / 1e5).astype("f4"), "TIFF"),
    ],
)
def test_deep_files_share_one_scale_with_their_test_images(tmp_path, scale, format):
    data = load(ramps(tmp_path, scale, format))
    assert np.array_equal(data.real.pixels[:, 0], [RAMP, RAMP // 2])
    assert np.array_equal(held(data).pixels[0, 0], RAMP.T // 2)


def test_test_files_on_another_scale_are_refused(tmp_path):
    ramps(tmp_path, lambda levels: (levels * 16).astype("u2"))
    put(tmp_path / "test/dog/0.png", (RAMP * 257).astype("u2"))
    with pytest.raises(DataError, match="the set's run from 0 to 4095"):
        held(load(tmp_path))


def test_twelve_bit_colour_keeps_its_low_bits(tmp_path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    wanted = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    rows = b"".join(b"\0" + row.tobytes() for row in (wanted * 4095 / 255).round().astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    for pet in PETS:
        put(tmp_path / pet / "0.png", png)
    assert np.array_equal(load(tmp_path).real.pixels[0].permute(1, 2, 0), wanted)


def test_masks_of_0_and_1_are_stretched_before_they_are_reduced(tmp_path):
    stripes = np.zeros((32, 32), "u1")
    stripes[:, ::4] = 1
    root = tree(tmp_path, "train/cat", "train/dog", "test/cat", make=lambda _: stripes)
    assert load(root).real.pixels.unique().tolist() == [0, 255]
    reduced = load(root, size=(4, 4))
    assert reduced.real.pixels.float().mean() == pytest.approx(255 / 4, abs=2)
    assert torch.equal(held(reduced).pixels[0], reduced.real.pixels[0])


@pytest.mark.parametrize(
    ("images", "top"),
    [
        (RAMP / 255_000, 1),
        ((RAMP * 4095 / 255).round().astype("u2"), 65535),
        ((RAMP * 8 - 1000).astype("i2"), 1),
        ((RAMP > 99).astype("u1"), 255),
    ],
)
def test_faint_arrays_fill_the_bytes_and_come_back_in_their_own_values(tmp_path, images, top):
    stack = np.stack([images, images.T])
    np.savez(tmp_path / "set.npz", images=stack, labels=[0, 1])
    made = pick(tmp_path / "set.npz", ipc=1)
    assert (made.images.min(), made.images.max()) == (0, 255)
    assert len(made.images.unique()) == len(np.unique(images))
    assert np.allclose(made[1][0][0], stack[1] / top, atol=np.ptp(stack) / top / 500)


def test_other_data_is_read_on_the_scale_that_a_set_records():
    def items(*images):
        return [(Image.fromarray((16 * x).astype("u2")), n) for n, x in enumerate(images)]

    made = pick(items(RAMP, RAMP.T), ipc=1)
    other = held_out(made, items(RAMP // 4)).validation
    assert (made.images.max(), other.pixels.max()) == (254, 63)


@pytest.mark.parametrize("marker", [-9999, 3e38, 65535])
@pytest.mark.parametrize("pixels", [1, 100])
def test_a_no_data_marker_is_refused_by_its_value(marker, pixels):
    images = torch.rand(12, 1, 16, 16)
    images.view(12, -1)[:, :pixels] = marker
    with pytest.raises(DataError, match=f"blank.* some are {marker:g};".replace("+", ".")):
        load(list(zip(images, [0, 1] * 6, strict=True)))


def test_blank_data_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"every image .* is blank"):
        load(tree(tmp_path, *PETS, make=lambda _: np.zeros((8, 8, 4), "u1")))


@pytest.mark.parametrize(("inks", "background"), [((255, 255), 0), ((0, 0), 255), ((0, 255), 128)])
def test_shapes_on_a_clear_background_stay_visible(tmp_path, inks, background):
    shape = noise("shape", 2, (8, 8))
    for name, ink in zip(("train/cat", "train/dog", "test/cat"), (*inks, 90), strict=True):
        put(tmp_path / name / "0.png", np.dstack([np.full((8, 8, 3), ink, "u1"), 255 * shape]))
    data = load(tmp_path)
    assert np.array_equal(data.real.pixels[:, 0], [np.where(shape, i, background) for i in inks])
    assert np.array_equal(held(data).pixels[0, 0], np.where(shape, 90, background))


@pytest.mark.parametrize("form", ["files", "tensors"])
@pytest.mark.parametrize("turned", [False, True])
def test_a_long_image_is_kept_whole(tmp_path, form, turned):
    long = np.zeros((16, 64), "u1")
    long[:, :16] = 255
    images = [noise(0, shape=(16, 16)), noise(1, shape=(16, 16)), long.T.copy() if turned else long]
    for index, image in enumerate(images):
        put(tmp_path / PETS[index // 2] / f"{index}.png", image)
    data = tmp_path if form == "files" else [(x, n // 2) for n, x in enumerate(images)]
    kept = load(data).real.pixels[2, 0]
    rows, columns = ((kept.T if turned else kept) > 127).nonzero().T
    assert (rows.unique().tolist(), columns.unique().tolist()) == ([6, 7, 8, 9], [0, 1, 2, 3])


def test_a_mistyped_exif_tag_does_not_stop_a_photo_being_turned(tmp_path):
    upright, exif = np.zeros((32, 16), "u1"), Image.Exif()
    upright[:8], exif[274], exif[270] = 255, 6, "72"
    photo = encoded(np.rot90(upright).copy(), "JPEG", exif=exif)
    for pet in PETS:  # the text tag 270 becomes XResolution, which should be a number
        put(tmp_path / pet / "0.jpg", photo.replace(b"\1\x0e\0\2", b"\1\x1a\0\2", 1))
    assert abs(load(tmp_path).real.pixels[0, 0].numpy().astype(int) - upright).max() <= 2


def test_a_phones_heic_is_read_upright(tmp_path):
    import pillow_heif

    upright, exif = np.zeros((64, 32, 3), "u1"), Image.Exif()
    upright[:16], exif[274] = 255, 6
    sideways = Image.fromarray(np.rot90(upright).copy())
    sideways.info["exif"] = exif.tobytes()
    pillow_heif.register_heif_opener()
    for pet in PETS:
        (tmp_path / pet).mkdir()
        sideways.save(tmp_path / pet / "IMG_1.HEIC", quality=95)
    assert abs(load(tmp_path).real.pixels[0, 0].numpy().astype(int) - upright[..., 0]).max() <= 8


def test_a_jpeg_of_200_megapixels_is_read(tmp_path):
    photo = Image.new("L", (16_320, 12_240))
    photo.paste(255, (0, 0, 8160, 12_240))
    photo.save(put(tree(tmp_path, *PETS) / "dog/9.jpg"))
    limit, photos = Image.MAX_IMAGE_PIXELS, sorted(tmp_path.glob("*/*"))
    pixels = load(tmp_path).real.pixels[-1, 0]
    assert pixels[:, :3].min() > 240 > 15 > pixels[:, 5:].max()
    items = [{"image": path.read_bytes(), "label": path.parent.name} for path in photos]
    assert (
        load(items, size=(8, 8)).real.pixels[-1, 0, :, :3].min() > 240
    )  # as Hugging Face holds them
    assert limit
    assert limit == Image.MAX_IMAGE_PIXELS  # the user's other images are still guarded
