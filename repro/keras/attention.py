"""Keras's multi-head attention. Unlike in torch's, the size of a head does not follow from that of the input."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MASKED_SCORE = -1e9


class Projection(nn.Linear):
    """Keras keeps its kernel with an axis for the heads, which matters to initialisers and constraints."""

    def __init__(self, inputs: tuple[int, ...], outputs: tuple[int, ...], bias: bool) -> None:
        super().__init__(math.prod(inputs), math.prod(outputs), bias)
        self.keras_shape = (*inputs, *outputs)


class MultiHeadAttention(nn.Module):
    """It takes the size of the query's last axis, and then Keras's arguments. Call it as `layer(query, value)`."""

    def __init__(
        self,
        query_size: int,
        num_heads: int,
        key_dim: int,
        *,
        value_dim: int | None = None,
        value_size: int | None = None,
        key_size: int | None = None,
        output_size: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
    ) -> None:
        super().__init__()
        value_dim = value_dim or key_dim
        value_size = value_size or query_size
        self.num_heads = num_heads
        self.dropout = dropout
        self.query = Projection((query_size,), (num_heads, key_dim), use_bias)
        self.key = Projection((key_size or value_size,), (num_heads, key_dim), use_bias)
        self.value = Projection((value_size,), (num_heads, value_dim), use_bias)
        self.output = Projection((num_heads, value_dim), (output_size or query_size,), use_bias)

    def forward(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor:
        """`mask` broadcasts to (batch, query steps, value steps), and is false where a step must not be attended to."""
        queries = self._by_head(self.query(query))
        keys = self._by_head(self.key(value if key is None else key))
        values = self._by_head(self.value(value))
        scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
        if use_causal_mask:
            earlier = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
            mask = earlier if mask is None else mask.bool() & earlier
        if mask is not None:
            scores = scores + MASKED_SCORE * ~mask.bool().unsqueeze(-3)
        weights = F.dropout(scores.softmax(-1), self.dropout, self.training)
        output: Tensor = self.output((weights @ values).transpose(1, 2).flatten(2))
        return output

    def _by_head(self, projected: Tensor) -> Tensor:
        return projected.reshape(*projected.shape[:2], self.num_heads, -1).transpose(1, 2)
