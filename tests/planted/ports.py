"""A usual port of each source. Without arguments it is right; an argument replaces one of its parts."""

from functools import partial

import torch
import torch.nn.functional as F
from planted.sources import made_up
from torch import nn

from repro import Data, Experiment, Fit, Keras

keras = Keras("3.16.0")


def chain(layers, changes, start=keras.initialised):
    """A function that builds these layers in a row. A change of None leaves a layer out."""
    layers = layers | (changes or {})

    def build():
        model = nn.Sequential()
        for name, make in layers.items():
            if make:
                model.add_module(name, make())
        return start(model)

    return build


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def call(function):
    return partial(Call, function)


def one_hot_clusters():
    x, y = made_up.clusters()
    return x, F.one_hot(torch.tensor(y)).float()


def mlp_fit(layers=None, start=keras.initialised, keras=keras, **changes):
    usual = {
        "first": lambda: nn.Linear(6, 8),
        "relu": nn.ReLU,
        "drop": lambda: nn.Dropout(0.25),
        "second": lambda: keras.layer(nn.Linear(8, 8), kernel_initializer="he_normal"),
        "tanh": nn.Tanh,
        "late": None,
        "last": lambda: nn.Linear(8, 3),
        "end": None,
    }
    arguments = {
        "model": chain(usual, layers, start),
        "data": one_hot_clusters,
        "loss": keras.loss("categorical_crossentropy"),
        "optimizer": keras.optimizer("adam", learning_rate=0.01),
        "metrics": ["accuracy"],
        "batch_size": 20,
        "epochs": 4,
        "validation_split": 0.2,
        "callbacks": [keras.callbacks.EarlyStopping(patience=3)],
    }
    return Fit(**arguments | changes)


def mlp(**changes):
    return Experiment(mlp_fit(**changes))


def picture_data(scale=255, axes=(0, 3, 1, 2), validation=slice(128, None), prepare=lambda images: images):
    x, y = made_up.pictures()
    x = prepare(x.transpose(axes).copy())
    return Data((x[:128], y[:128]), validation=(x[validation], y[validation]), scale=scale)


def cnn(layers=None, **changes):
    usual = {
        "entry": None,
        "strided": lambda: keras.same(nn.Conv2d(3, 4, 3, stride=2)),
        "norm": lambda: keras.batch_norm(4, momentum=0.9),
        "leaky": lambda: nn.LeakyReLU(0.2),
        "spatial": lambda: nn.Dropout2d(0.2),
        "conv": lambda: nn.Conv2d(4, 5, 3, padding=1),
        "relu": nn.ReLU,
        "pool": lambda: nn.MaxPool2d(2),
        "flat": nn.Flatten,
        "drop": lambda: nn.Dropout(0.3),
        "last": lambda: nn.Linear(20, 3),
    }
    arguments = {
        "model": chain(usual, layers),
        "data": picture_data,
        "loss": keras.loss("sparse_categorical_crossentropy", from_logits=True),
        "optimizer": keras.optimizer("sgd", learning_rate=0.05, momentum=0.9),
        "metrics": ["accuracy"],
        "batch_size": 8,
        "epochs": 2,
    }
    return Experiment(Fit(**arguments | changes))


def same_pictures(axes=(0, 3, 1, 2)):
    x = made_up.pictures()[0].transpose(axes).astype("float32") / 255
    return x, x


def autoencoder(layers=None, **changes):
    usual = {
        "entry": None,
        "conv": lambda: nn.Conv2d(3, 4, 3, padding=1),
        "elu": nn.ELU,
        "pool": lambda: nn.AvgPool2d(2),
        "flat": nn.Flatten,
        "code": lambda: nn.Linear(64, 5),
        "widen": lambda: nn.Linear(5, 12),
        "relu": nn.ReLU,
        "shape": lambda: nn.Unflatten(1, (3, 2, 2)),
        "transposed": lambda: nn.ConvTranspose2d(3, 4, 3, stride=2),
        "crop": call(lambda x: x[..., :4, :4]),
        "rectify": nn.ReLU,
        "up": lambda: nn.Upsample(scale_factor=2),
        "last": lambda: nn.Conv2d(4, 3, 1),
        "sigmoid": nn.Sigmoid,
        "end": None,
    }
    arguments = {
        "model": chain(usual, layers),
        "data": same_pictures,
        "loss": keras.loss("mse"),
        "optimizer": keras.optimizer("adam"),
        "batch_size": 4,
        "epochs": 2,
    }
    return Experiment(Fit(**arguments | changes))


def text(layers=None, **changes):
    usual = {
        "words": lambda: nn.Embedding(20, 5),
        "both": lambda: nn.LSTM(5, 4, batch_first=True, bidirectional=True),
        "sequence": call(lambda result: result[0]),
        "gru": lambda: nn.GRU(8, 6, batch_first=True),
        "step": call(lambda result: result[0][:, -1]),
        "last": lambda: nn.Linear(6, 1),
    }
    arguments = {
        "model": chain(usual, layers),
        "data": made_up.sentences,
        "loss": keras.loss("binary_crossentropy"),
        "optimizer": keras.optimizer("rmsprop"),
        "metrics": ["accuracy"],
        "batch_size": 16,
        "epochs": 2,
    }
    return Experiment(Fit(**arguments | changes))


def window_data(shift=0):
    x, y = made_up.windows()
    y = torch.tensor(y).roll(shift)
    return Data((x[:160], y[:160]), validation=(x[160:], y[160:]))


def halving(first=2):
    return lambda epoch, rate: rate if epoch < first else rate / 2


def forecast(layers=None, **changes):
    usual = {
        "lower": lambda: nn.LSTM(2, 4, batch_first=True),
        "sequence": call(lambda result: result[0]),
        "drop": lambda: nn.Dropout(0.1),
        "upper": lambda: nn.LSTM(4, 4, batch_first=True),
        "step": call(lambda result: result[0][:, -1]),
        "last": lambda: nn.Linear(4, 1),
    }
    arguments = {
        "model": chain(usual, layers),
        "data": window_data,
        "loss": keras.loss("huber"),
        "optimizer": keras.optimizer("sgd", learning_rate=0.1),
        "metrics": ["mae"],
        "epochs": 5,
        "shuffle": False,
        "schedule": halving(),
    }
    return Experiment(Fit(**arguments | changes))


class Towers(nn.Module):
    def __init__(self, l2=0.01, max_norm=0.5, join=lambda left, right: torch.cat([left, right], 1)):
        super().__init__()
        self.left = nn.Linear(4, 5)
        self.right = nn.Linear(3, 5)
        self.joined = nn.Linear(10, 6)
        self.price = nn.Linear(6, 1)
        self.sold = nn.Linear(6, 1)
        self.join = join
        if l2:
            keras.layer(self.left, kernel_regularizer=keras.regularizers.L2(l2))
        if max_norm:
            keras.layer(self.right, kernel_constraint=keras.constraints.MaxNorm(max_norm))
        keras.initialised(self)

    def forward(self, rooms, area):
        joined = F.silu(self.joined(self.join(self.left(rooms).relu(), self.right(area).relu())))
        return self.price(joined), self.sold(joined)


def house_data():
    rooms, area, price, sold = made_up.houses()
    return (rooms, area), (price, sold)


def decaying_adam(staircase=True):
    return keras.optimizer("adam", learning_rate=keras.schedules.ExponentialDecay(0.01, 10, 0.8, staircase))


def towers(**changes):
    arguments = {
        "model": Towers,
        "data": house_data,
        "loss": [keras.loss("mse"), keras.loss("binary_crossentropy")],
        "loss_weights": [1.0, 0.5],
        "optimizer": decaying_adam(),
        "epochs": 4,
    }
    return Experiment(Fit(**arguments | changes))


class SelfAttention(nn.Module):
    def __init__(self, heads=2, has_residual=True, dropout=0.0):
        super().__init__()
        self.heads = nn.MultiheadAttention(8, heads, dropout, batch_first=True)
        self.has_residual = has_residual

    def forward(self, x):
        attended = self.heads(x, x, x, need_weights=False)[0]
        return x + attended if self.has_residual else attended


def attention(layers=None, **changes):
    usual = {
        "words": lambda: nn.Embedding(20, 8),
        "attention": SelfAttention,
        "norm": lambda: nn.LayerNorm(8, eps=1e-3),
        "mean": call(lambda x: x.mean(1)),
        "hidden": lambda: nn.Linear(8, 6),
        "gelu": nn.GELU,
        "last": lambda: nn.Linear(6, 1),
    }
    arguments = {
        "model": chain(usual, layers),
        "data": made_up.sentences,
        "loss": keras.loss("binary_crossentropy"),
        "optimizer": keras.optimizer("adamw", learning_rate=0.003, weight_decay=0.05),
        "epochs": 2,
    }
    return Experiment(Fit(**arguments | changes))


def randomly_split(rows=300, scale=1, leaks=False):
    x, y = map(torch.tensor, made_up.clusters())
    order = torch.randperm(len(x))
    train = order[:rows]
    test = order[:100] if leaks else order[rows:]
    return Data((x[train], y[train]), validation=(x[test], y[test]), scale=scale)


def tuning(layers=None, first=None, continues=True, **changes):
    usual = {
        "scale": call(lambda x: x / 4),
        "base": lambda: nn.Linear(6, 7),
        "relu": nn.ReLU,
        "norm": lambda: keras.batch_norm(7),
        "head": lambda: nn.Linear(7, 3),
    }
    shared = {
        "model": chain(usual, layers),
        "data": randomly_split,
        "loss": keras.loss("sparse_categorical_crossentropy"),
    }
    at_first = {"optimizer": keras.optimizer("adam"), "epochs": 2, "class_weight": {0: 1.0, 1: 2.0, 2: 3.0}}
    later = {
        "optimizer": keras.optimizer("sgd", learning_rate=0.02),
        "epochs": 3,
        "class_weight": None,
        "frozen": ["base", "norm"],
        "callbacks": [keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1)],
    }
    training = Fit(**shared | at_first | (first or {}))
    return Experiment(training, training.continued(**later | changes) if continues else Fit(**shared | later))


class Variational(nn.Module):
    def __init__(self, noise, mean_comes_first):
        super().__init__()
        self.recurrent = nn.GRU(2, 4, batch_first=True)
        self.drop = nn.Dropout(0.2)
        self.mean = nn.Linear(4, 3)
        self.spread = nn.Linear(4, 3)
        self.last = nn.Linear(3, 1)
        self.noise = noise
        self.mean_comes_first = mean_comes_first

    def forward(self, x):
        state = self.drop(self.recurrent(x)[0])[:, -1]
        if self.mean_comes_first:
            mean, spread = self.mean(state), self.spread(state)
        else:
            spread, mean = self.spread(state), self.mean(state)
        return self.last(mean + spread.exp() * self.noise(mean))


def variational(noise=torch.randn_like, mean_comes_first=True):
    """It drops from the whole sequence, and the source from the last step."""
    return Experiment(
        Fit(
            model=lambda: keras.initialised(Variational(noise, mean_comes_first)),
            data=made_up.windows,
            loss=keras.loss("mse"),
            optimizer=keras.optimizer("sgd"),
        )
    )


def monte_carlo():
    """Its spatial dropout is on the other side of the pooling, and its other dropout stays on, as in the source."""
    layers = {
        "conv": lambda: nn.Conv2d(3, 4, 3),
        "relu": nn.ReLU,
        "pool": lambda: nn.MaxPool2d(2),
        "spatial": lambda: nn.Dropout2d(0.2),
        "flat": nn.Flatten,
        "drop": call(partial(F.dropout, p=0.3)),
        "last": lambda: nn.Linear(36, 3),
    }
    x, y = made_up.pictures()
    data = x.transpose(0, 3, 1, 2) / 255, y
    loss = keras.loss("sparse_categorical_crossentropy")
    return Experiment(Fit(model=chain(layers, None), data=data, loss=loss, optimizer=keras.optimizer("sgd")))
