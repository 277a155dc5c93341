"""The encoder `conv`: convolutions on each image in the inputs, sized by its shape."""

from collections.abc import Sequence

from memorylab.layers import Net, Tensor
from memorylab.layers.layout import patches_in

FILTERS, UNITS = 16, 64
SMALL, LARGE = 12, 48  # sides of an image: one is halved until it is small, and quartered if large


def encoder(net: Net, x: Tensor) -> Tensor:
    found = []
    for number, image in enumerate(net.images()):  # [N, H, W, C]
        what = []  # each filter's strongest response, wherever it is
        for layer, (size, stride) in enumerate(layers_for(image.shape[1:3])):
            image = net.relu(net.convolve(f"image{number}.{layer}", image, FILTERS, size, stride))
            what.append(net.pool(image))
        where = net.dense(f"image{number}.places", net.flatten(image), UNITS, gain=0.1, bias=False)
        found.append(net.norm(net.join(*what, where / 2)))
    return net.join(*found, *net.vectors())


def layers_for(sides: Sequence[int]) -> list[tuple[int, int]]:
    """The size and stride of each."""
    if max(sides) <= SMALL:
        return [(3, 1)]
    stride = 4 if max(sides) > LARGE else 2
    return [(2 * stride, stride), *layers_for(patches_in(sides, 2 * stride, stride)[0])]
