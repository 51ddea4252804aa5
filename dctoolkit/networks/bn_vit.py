"""BN-ViT: a vision transformer that can be SRe2L's teacher (Yin, Xing and Shen, NeurIPS 2023)."""

import copy

from torch import Tensor, nn

from dctoolkit.errors import OptionError
from dctoolkit.utils.units import Shape

_HEAD_WIDTH, _MAX_DEPTH, _MAX_WIDTH = 16, 48, 4096


class TokenNorm(nn.Module):
    """BatchNorm over the batch and the tokens together."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens.flatten(0, -2)).view_as(tokens)


def to_bn_vit(vit: nn.Module) -> nn.Module:
    """A copy of a timm `VisionTransformer` with BatchNorm, which must then be trained.

    Each LayerNorm becomes a BatchNorm with the same scale and shift, and one more BatchNorm follows
    the first linear layer of each MLP.
    """
    from timm.layers.mlp import Mlp
    from timm.models.vision_transformer import VisionTransformer

    if not isinstance(vit, VisionTransformer):
        raise OptionError(f"only timm's VisionTransformer converts, not {type(vit).__name__}")
    vit = copy.deepcopy(vit)
    for parent in list(vit.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.LayerNorm):
                replacement = TokenNorm(child.normalized_shape[0])
                replacement.norm.weight, replacement.norm.bias = child.weight, child.bias
                setattr(parent, name, replacement)
        if isinstance(parent, Mlp):
            parent.act = nn.Sequential(TokenNorm(parent.fc1.out_features), parent.act)
    return vit


def bnvit(shape: Shape, classes: int, *, depth: int = 4, width: int = 96) -> nn.Module:
    """A small BN-ViT, on a grid of about 8×8 patches."""
    from timm.models.vision_transformer import VisionTransformer  # seconds to import

    if depth not in range(1, _MAX_DEPTH + 1) or width not in range(
        _HEAD_WIDTH, _MAX_WIDTH + 1, _HEAD_WIDTH
    ):
        raise OptionError(
            f"bnvit needs a depth of 1 to {_MAX_DEPTH}, and a width that is a multiple of "
            f"{_HEAD_WIDTH} up to {_MAX_WIDTH}"
        )
    channels, rows, columns = shape
    patch = max(2, max(rows, columns) // 8)
    below, beside = -rows % patch, -columns % patch
    vit = VisionTransformer(
        img_size=(rows + below, columns + beside),
        patch_size=patch,
        in_chans=channels,
        num_classes=classes,
        embed_dim=width,
        depth=depth,
        num_heads=width // _HEAD_WIDTH,
    )
    return nn.Sequential(nn.ZeroPad2d((0, beside, 0, below)), to_bn_vit(vit))
