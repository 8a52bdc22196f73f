"""A PyTorch port of reviews.ipynb."""

import numpy as np
from torch import nn

from repro import Data, Experiment, Fit, Keras, References

keras = Keras("3")


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.phrases = nn.Embedding(50, 12), keras.same(nn.Conv1d(12, 16, 4, stride=2))
        self.memory, self.verdict = nn.LSTM(16, 10, batch_first=True), nn.Linear(10, 1)

    def forward(self, tokens):
        phrases = self.phrases(self.words(tokens).mT).relu()
        return self.verdict(self.memory(phrases.mT)[0][:, -1])


def data():
    random = np.random.default_rng(0)
    x = random.integers(50, size=(3000, 15))
    y = random.normal(size=50)[x].sum(1) + random.normal(size=3000) > 0
    return Data((x[:2400], y[:2400]), validation=(x[2400:], y[2400:]))


fit = Fit(
    model=lambda: keras.initialised(Reader()),
    data=data,
    loss=keras.loss("binary_crossentropy"),
    optimizer=keras.optimizer("nadam"),
    epochs=10,
    batch_size=64,
)
experiment = Experiment(fit, references=References.beside(__file__).without("auc"))
