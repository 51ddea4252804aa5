"""Other libraries' architectures, as `timm/NAME`, `torchvision/NAME` or `bnvit/TIMM_NAME`.

They are built untrained and from the libraries' own lists, so a name can fetch nothing.
"""

import re

from torch import nn

from dctoolkit.errors import OptionError
from dctoolkit.networks.bn_vit import to_bn_vit
from dctoolkit.utils.units import Shape


def is_zoo_name(name: str) -> bool:
    return re.fullmatch("(timm|torchvision|bnvit)/[a-z0-9_]+", name) is not None


def is_pretrained(spec: object) -> bool:
    """Whether it is a name with the tag of published weights, as `timm/resnet18.a1_in1k` is."""
    tagged = r"(timm|torchvision)/[a-z0-9_]+\.[\w-]+"
    return isinstance(spec, str) and re.fullmatch(tagged, spec) is not None


def build(name: str, shape: Shape, classes: int) -> nn.Module:
    import timm  # both take seconds to import, and most runs never need them
    from torchvision import models

    library, _, architecture = name.partition("/")
    if library == "torchvision" and architecture in models.list_models(models):
        return models.get_model(architecture, weights=None, num_classes=classes)
    if library != "torchvision" and timm.is_model(architecture):
        network = timm.create_model(architecture, num_classes=classes, in_chans=shape[0])
        return to_bn_vit(network) if library == "bnvit" else network
    raise OptionError(f"there is no architecture {name!r}")
