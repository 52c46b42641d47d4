"""An ordinary causal pre-norm transformer, with weights and tokens that are the same on every machine."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .tensors import upload

WIDTH, HEADS, HIDDEN, VOCABULARY, BATCH, TOKENS = 512, 8, 2048, 8192, 2, 128
_LAYER = ((3 * WIDTH, WIDTH), (WIDTH, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN))


class Transformer:
    def __init__(self, layers: int) -> None:
        self.layers = layers
        text = np.random.RandomState(777).randint(VOCABULARY, size=(2, BATCH, TOKENS)).astype(np.int64)
        self.tokens, self.targets, self.used = upload(text[0]), upload(text[1]), upload(np.unique(text[0]))
        random = np.random.RandomState(20260901)
        weights = [random.uniform(-1, 1, (rows, WIDTH)) for rows in (VOCABULARY, TOKENS)]
        for _ in range(layers):
            weights += _norm() + _linear(random, _LAYER[0]) + _linear(random, _LAYER[1])
            weights += _norm() + _linear(random, _LAYER[2]) + _linear(random, _LAYER[3])
        weights += _norm() + _linear(random, (VOCABULARY, WIDTH))[:1]
        self.weights = [upload(weight.astype(np.float32)).requires_grad_() for weight in weights]

    def forward(self, exact: bool = False) -> Any:
        """The last token's logits; in float64 if `exact`."""
        with torch.no_grad():
            return self._logits(self._weights(exact))[:, -1].flatten()

    def backward(self, exact: bool = False) -> Any:
        """The gradient of the loss: the used rows of the token embedding, then every other weight."""
        weights = self._weights(exact)
        loss = functional.cross_entropy(self._logits(weights).flatten(0, 1), self.targets.flatten())
        embedding, *others = torch.autograd.grad(loss, weights)
        return torch.cat([gradient.flatten() for gradient in (embedding[self.used], *others)])

    def _weights(self, exact: bool) -> list:
        return [weight.double() for weight in self.weights] if exact else self.weights

    def _logits(self, weights: list) -> Any:
        weight = iter(weights)

        def norm(state: Any) -> Any:
            return functional.layer_norm(state, (WIDTH,), next(weight), next(weight))

        def linear(state: Any) -> Any:
            return functional.linear(state, next(weight), next(weight))

        state = functional.embedding(self.tokens, next(weight)) + next(weight)
        for _ in range(self.layers):
            query, key, value = (
                part.reshape(BATCH, TOKENS, HEADS, -1).transpose(1, 2)
                for part in linear(norm(state)).chunk(3, dim=-1)
            )
            attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            state = state + linear(attended.transpose(1, 2).reshape(BATCH, TOKENS, WIDTH))
            state = state + linear(functional.gelu(linear(norm(state))))
        return functional.linear(norm(state), next(weight))


def _norm() -> list[np.ndarray]:
    return [np.ones(WIDTH), np.zeros(WIDTH)]


def _linear(random: np.random.RandomState, shape: tuple[int, int]) -> list[np.ndarray]:
    bound = 1 / np.sqrt(shape[1])
    return [random.uniform(-bound, bound, shape), random.uniform(-bound, bound, shape[0])]
