"""Which tensors of a torch model Keras counts as weights."""

from torch import Tensor, nn

from repro.keras.roles import spare_biases


def counted_weights(model: nn.Module) -> list[Tensor]:
    """Keras counts BatchNorm's moving averages, and one bias for a recurrent layer."""
    spare = {bias for layer in model.modules() for bias in spare_biases(layer)}
    parameters = [weight for weight in model.parameters() if weight not in spare]
    averages = [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    return [*parameters, *averages]
