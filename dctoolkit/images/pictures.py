"""Images for people to look at, in a page or a notebook."""

import base64
import io

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

_GAP = 2


def to_pil(pixels: Tensor) -> Image.Image:
    """From uint8, channels first. Of other than three channels, the first is shown."""
    array = pixels.permute(1, 2, 0) if len(pixels) == 3 else pixels[0]
    return Image.fromarray(array.numpy())


def strip(pixels: Tensor, height: int) -> str:
    """Images side by side, `height` pixels tall, as a `data:` address."""
    width = max(1, min(2 * height, round(height * pixels.shape[3] / pixels.shape[2])))
    mode = "nearest-exact" if pixels.shape[2] <= height else "area"  # blur would hide the pixels
    scaled = F.interpolate(pixels.float(), (height, width), mode=mode)
    row = torch.cat(F.pad(scaled, (0, _GAP), value=255).unbind(), 2)[..., :-_GAP]
    buffer = io.BytesIO()
    to_pil(row.round().byte()).save(buffer, "WEBP", quality=85, method=0)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
