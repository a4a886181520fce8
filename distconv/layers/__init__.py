"""The convolution layer of a neural network and its two gradients. See docs/layers.md."""

from distconv.layers.functions import conv, conv_input_grad, conv_weight_grad

__all__ = ["conv", "conv_input_grad", "conv_weight_grad"]


def __dir__() -> list[str]:
    return __all__
