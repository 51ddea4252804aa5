"""Build a classifier from its name, or from the user's own factory."""

from torch import nn

from dctoolkit.networks.architectures import ARCHITECTURES as ARCHITECTURES
from dctoolkit.networks.architectures import NetworkSpec as NetworkSpec
from dctoolkit.networks.architectures import build_untrained
from dctoolkit.networks.architectures import has_batch_norm as has_batch_norm
from dctoolkit.networks.architectures import is_known as is_known
from dctoolkit.networks.backbone import load_backbone
from dctoolkit.networks.zoo import is_pretrained
from dctoolkit.utils.units import Shape


def build_network(spec: NetworkSpec, shape: Shape, classes: int) -> nn.Module:
    """A new classifier, drawn from torch's global random stream.

    Args:
        spec: A name such as `convnet:width=32` or `timm/resnet18`, or a function of
            `(shape, classes)`. A name with a tag, such as `timm/resnet18.a1_in1k`, gives the
            pretrained network with a new head.
        shape: The (channels, height, width) of the normalised images that it will take.
        classes: How many logits it gives.

    Example:
        >>> network = build_network("convnet", (3, 32, 32), 10)
    """
    if isinstance(spec, str) and is_pretrained(spec):
        return load_backbone(spec).suited_to(shape[1:]).classifier(classes)
    return build_untrained(spec, shape, classes)
