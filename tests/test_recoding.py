import pytest
import torch
from helpers import pick

from dctoolkit.codecs import lossy
from dctoolkit.sets.recoding import Quantiser


def test_images_are_dropped_from_a_coded_set_with_no_further_loss(monkeypatch):
    real = pick("digits", ipc=30)
    images, space = torch.stack([image for image, _ in real]), real.metadata.normalisation
    quantiser = Quantiser.for_budget(images, space, class_bytes=3000, available=100)
    codes = quantiser.encode(images)
    coded = quantiser.write(codes, real.labels, real.metadata)
    assert coded.nbytes["images"] / 300 == pytest.approx(30, rel=0.15)
    # The transform is orthonormal, and few coefficients are rounded by more than 0.6 of a step.
    errors = (coded.images.float() - real.images.float()).square().mean((1, 2, 3)).sqrt()
    assert 0 < errors.max() < 0.6 * quantiser.step
    torch.testing.assert_close(quantiser.decode(codes), space.to_source(coded.images))

    monkeypatch.setattr(lossy, "PIECE_VALUES", 64 * 70)
    half = quantiser.write(codes[::2], real.labels[::2], real.metadata)
    assert torch.equal(quantiser.read(half), codes[::2])
    assert torch.equal(half.images, coded.images[::2])
