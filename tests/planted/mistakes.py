"""Ports with one mistake each, and what the step check has to say first."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from planted import ports, right
from planted.ports import attention, autoencoder, call, cnn, forecast, keras, mlp, text, towers, tuning
from planted.sources import made_up
from torch import nn

from repro.verdict.steps import Aspect


class Mistake(NamedTuple):
    port: partial
    aspect: Aspect
    subject: str  # a part of what is named in the source
    place: str  # how the place in the port begins


def in_layers(port, subject, place, aspect=Aspect.LAYERS, **layers):
    return Mistake(partial(port, layers=layers), aspect, subject, place)


def in_fit(port, aspect, subject, place="", **changes):
    return Mistake(partial(port, **changes), aspect, subject, place)


def shuffled_apart():
    x, y = ports.one_hot_clusters()
    return x, y[torch.randperm(len(y))]


def reversed_rows():
    x, y = ports.one_hot_clusters()
    return x[::-1].copy(), y.flip(0)


def standardised():
    x, y = ports.one_hot_clusters()
    return (x - x.mean(0)) / x.std(0), y


def with_trained_second_bias():
    return keras.initialised(nn.LSTM(4, 4, batch_first=True)).requires_grad_()


def with_closed_forget_gate():
    layer = keras.initialised(nn.LSTM(4, 4, batch_first=True))
    nn.init.zeros_(layer.bias_ih_l0)
    return layer


class SwappedGates(nn.Module):
    """An LSTM that opens its input gate at the start, in place of its forget gate."""

    def __init__(self):
        super().__init__()
        self.lstm = keras.initialised(nn.LSTM(4, 4, batch_first=True))
        self.lstm.bias_ih_l0.data = self.lstm.bias_ih_l0.data.roll(-4)

    def forward(self, x):
        return self.lstm(x)


def adam(**settings):
    return keras.optimizer("adam", **{"learning_rate": 0.01} | settings)


def by_one_half(probabilities, targets):
    return (probabilities.softmax(1).gather(1, targets.argmax(1, keepdim=True)) > 0.5).float().mean()


WEIGHTS, LAYERS, DROPOUT, LOSS, GRADIENTS, OPTIMIZER, UPDATES, METRICS, DATA, SETTINGS, START = Aspect

MISTAKES = {
    # Layers
    "no ReLU": in_layers(mlp, "first (Dense)", "what follows model.first", relu=None),
    "GELU for ReLU": in_layers(mlp, "first (Dense)", "model.relu", relu=nn.GELU),
    "a ReLU on the logits": in_layers(mlp, "last (Dense)", "model.end", end=nn.ReLU),
    "softmax twice": in_layers(mlp, "loss", "", LOSS, end=lambda: nn.Softmax(1)),
    "a further ReLU": in_layers(
        autoencoder, "widen", "model.code", code=lambda: nn.Sequential(nn.Linear(64, 5), nn.ReLU())
    ),
    "no bias": in_layers(mlp, "number of weights", "", WEIGHTS, last=lambda: nn.Linear(8, 3, bias=False)),
    "a further layer": in_layers(mlp, "number of weights", "model.late", WEIGHTS, late=lambda: nn.Linear(8, 8)),
    "padding on both sides": in_layers(cnn, "strided", "model.strided", strided=lambda: nn.Conv2d(3, 4, 3, 2, 1)),
    "reflected padding": in_layers(
        cnn, "conv (Conv2D)", "model.conv", conv=lambda: nn.Conv2d(4, 5, 3, padding=1, padding_mode="reflect")
    ),
    "average pooling": in_layers(cnn, "pool", "model.pool", pool=lambda: nn.AvgPool2d(2)),
    "torch's slope": in_layers(cnn, "leaky", "model.leaky", leaky=nn.LeakyReLU),
    "torch's epsilon in BatchNorm": in_layers(cnn, "norm", "model.norm", norm=lambda: nn.BatchNorm2d(4)),
    "torch's epsilon in LayerNorm": in_layers(attention, "norm", "model.norm", norm=lambda: nn.LayerNorm(8)),
    "Keras's momentum in torch's BatchNorm": in_layers(
        cnn, "moving_mean", "model.norm", UPDATES, norm=lambda: nn.BatchNorm2d(4, eps=1e-3, momentum=0.9)
    ),
    "cropped on the wrong side": in_layers(
        autoencoder, "transposed", "model.transposed", crop=call(lambda x: x[..., 1:, 1:])
    ),
    "bilinear upsampling": in_layers(autoencoder, "up (", "model.up", up=lambda: nn.Upsample(None, 2, "bilinear")),
    "a view in place of a permute": in_fit(
        autoencoder,
        LOSS,
        "loss",
        layers={"entry": right.CHANNELS_FIRST, "end": call(lambda x: x.reshape(-1, 8, 8, 3))},
        data=partial(ports.same_pictures, axes=(0, 1, 2, 3)),
    ),
    "no batch_first": in_layers(text, "gru", "model.gru", gru=lambda: nn.GRU(8, 6)),
    "the first step": in_layers(text, "last (Dense)", "model.step", step=call(lambda result: result[0][:, 0])),
    "the cell state": in_layers(forecast, "last (Dense)", "model.step", step=call(lambda result: result[1][1][0])),
    "a padding index": in_layers(text, "words", "model.words", GRADIENTS, words=lambda: nn.Embedding(20, 5, 0)),
    "a second bias": in_layers(forecast, "second bias", "model.upper", UPDATES, upper=with_trained_second_bias),
    "four heads": in_layers(attention, "attention", "model.attention", attention=lambda: ports.SelfAttention(4)),
    "unscaled attention": in_layers(
        attention, "attention", "model.attention", attention=lambda: right.AttentionByHand(1)
    ),
    "no residual": in_layers(
        attention, "residual", "what follows model.attention", attention=lambda: ports.SelfAttention(has_residual=False)
    ),
    "the maximum over time": in_layers(attention, "mean", "model.mean", mean=call(lambda x: x.amax(1))),
    "approximate GELU": in_layers(attention, "hidden", "model.gelu", gelu=lambda: nn.GELU("tanh")),
    "a detach": in_layers(mlp, "second", "model.second", GRADIENTS, late=call(torch.detach)),
    "one tower twice": in_fit(
        towers, LAYERS, "join", "model (Towers)", model=partial(ports.Towers, join=lambda a, b: torch.cat([a, a], 1))
    ),
    # Written after the check had been corrected with the others
    "causal attention": in_layers(
        attention, "attention", "model.attention", attention=lambda: right.FusedAttention(True)
    ),
    "an unbiased variance": in_layers(attention, "output of norm", "model.norm", norm=lambda: right.NormByHand(1)),
    "reversed time": in_layers(forecast, "upper", "model.upper", sequence=call(lambda result: result[0].flip(1))),
    "the mean over time": in_layers(text, "last", "model.step", step=call(lambda result: result[0].mean(1))),
    "swapped height and width": in_layers(cnn, "strided", "model.strided", entry=call(lambda x: x.mT)),
    "BatchNorm without moving averages": in_layers(
        cnn, "weights", "", WEIGHTS, norm=lambda: nn.BatchNorm2d(4, 1e-3, track_running_stats=False)
    ),
    "no output sigmoid": in_layers(autoencoder, "last", "what follows model.last", sigmoid=None),
    "no rescaling": in_layers(tuning, "an input", "data=", DATA, scale=None),
    "a schedule by the epoch": in_fit(
        towers, OPTIMIZER, "learning rate in epoch 2", optimizer=adam(), schedule=right.staircase
    ),
    "a looser constraint": in_fit(
        towers, UPDATES, "right's kernel", "model.right", model=partial(ports.Towers, max_norm=0.6)
    ),
    "patience with the training loss": in_fit(
        mlp,
        SETTINGS,
        "EarlyStopping",
        "callbacks=",
        callbacks=[keras.callbacks.EarlyStopping(monitor="loss", patience=3)],
    ),
    # Dropout
    "another dropout rate": in_layers(mlp, "drop", "model.drop", DROPOUT, drop=lambda: nn.Dropout(0.2)),
    "no dropout": in_layers(mlp, "drop", "", DROPOUT, drop=None),
    "dropout a layer later": in_layers(mlp, "drop", "model.late", DROPOUT, drop=None, late=lambda: nn.Dropout(0.25)),
    "plain for spatial dropout": in_layers(cnn, "spatial", "model.spatial", DROPOUT, spatial=lambda: nn.Dropout(0.2)),
    "dropout before pooling": in_layers(
        cnn, "drop", "model.relu", DROPOUT, drop=None, relu=lambda: nn.Sequential(nn.ReLU(), nn.Dropout(0.3))
    ),
    "dropout in evaluation": in_layers(
        mlp, "in evaluation", "model.drop", DROPOUT, drop=call(lambda x: F.dropout(x, 0.25))
    ),
    "dropout in attention": in_layers(
        attention, "further dropout", "model.attention", DROPOUT, attention=lambda: ports.SelfAttention(dropout=0.1)
    ),
    # Losses and metrics
    "a summed loss": in_fit(mlp, LOSS, "loss", loss=nn.CrossEntropyLoss(reduction="sum")),
    "label smoothing": in_fit(mlp, LOSS, "loss", loss=nn.CrossEntropyLoss(label_smoothing=0.05)),
    "MSE for Huber": in_fit(forecast, LOSS, "loss", loss=keras.loss("mse")),
    "no loss weights": in_fit(towers, LOSS, "loss", loss_weights=None),
    "half the penalty": in_fit(towers, LOSS, "penalty", model=partial(ports.Towers, l2=0.005)),
    "no class weights": in_fit(tuning, LOSS, "loss", first={"class_weight": None}),
    "class weights in the second fit too": in_fit(tuning, LOSS, "loss", class_weight={0: 1.0, 1: 2.0, 2: 3.0}),
    "another accuracy": in_fit(mlp, METRICS, "accuracy", metrics={"accuracy": by_one_half}),
    # Optimisers and updates
    "a rate 5% off": in_fit(mlp, OPTIMIZER, "optimiser", "optimizer=", optimizer=adam(learning_rate=0.0105)),
    "a rate 5% off in torch's Adam": in_fit(
        mlp, OPTIMIZER, "optimiser", "optimizer=", optimizer=partial(torch.optim.Adam, lr=0.0095, eps=1e-7)
    ),
    "torch's epsilon in Adam": in_fit(mlp, OPTIMIZER, "optimiser", "optimizer=", optimizer=adam(epsilon=1e-8)),
    "another beta_2": in_fit(mlp, OPTIMIZER, "optimiser", "optimizer=", optimizer=adam(beta_2=0.99)),
    "clipping": in_fit(mlp, OPTIMIZER, "optimiser", "optimizer=", optimizer=adam(clipnorm=5.0)),
    "Nesterov momentum": in_fit(
        cnn,
        OPTIMIZER,
        "optimiser",
        "optimizer=",
        optimizer=partial(torch.optim.SGD, lr=0.05, momentum=0.9, nesterov=True),
    ),
    "torch's RMSprop": in_fit(
        text, OPTIMIZER, "optimiser", "optimizer=", optimizer=partial(torch.optim.RMSprop, lr=1e-3)
    ),
    "the default weight decay": in_fit(
        attention, OPTIMIZER, "optimiser", "optimizer=", optimizer=keras.optimizer("adamw", learning_rate=0.003)
    ),
    "a smooth decay": in_fit(
        towers, OPTIMIZER, "learning rate in epoch 1", optimizer=ports.decaying_adam(staircase=False)
    ),
    "no constraint": in_fit(towers, UPDATES, "right's kernel", "model.right", model=partial(ports.Towers, max_norm=0)),
    "nothing frozen": in_fit(tuning, LAYERS, "norm", "model.norm", frozen=[]),
    "too little frozen": in_fit(tuning, GRADIENTS, "base", "model.base", frozen=["norm"]),
    # Data
    "labels shuffled apart": in_fit(mlp, DATA, "target", "data=", data=shuffled_apart),
    "targets a step late": in_fit(
        forecast, DATA, "their own target", "data=", data=partial(ports.window_data, shift=1)
    ),
    "validation from the front": in_fit(mlp, DATA, "training data", "data=", data=reversed_rows),
    "another share for validation": in_fit(mlp, DATA, "training rows", "data=", validation_split=0.25),
    "no validation": in_fit(
        cnn, DATA, "validation", "data=", data=lambda: replace(ports.picture_data(), validation=None)
    ),
    "standardised inputs": in_fit(mlp, DATA, "an input", "data=", data=standardised),
    "unscaled pixels": in_fit(cnn, DATA, "an input", "data=", data=partial(ports.picture_data, scale=1)),
    "pixels over 256": in_fit(cnn, DATA, "an input", "data=", data=partial(ports.picture_data, scale=256)),
    "blue for red": in_fit(
        cnn, DATA, "training data", "data=", data=partial(ports.picture_data, prepare=lambda x: np.flip(x, 1).copy())
    ),
    "validation on training rows": in_fit(
        cnn, DATA, "validation", "data=", data=partial(ports.picture_data, validation=slice(32))
    ),
    "a leak in a random split": in_fit(
        tuning, DATA, "trained on", "data=", first={"data": partial(ports.randomly_split, leaks=True)}
    ),
    "tokens off by one": in_fit(
        text, DATA, "training data", "data=", data=lambda: ((made_up.sentences()[0] + 1) % 20, made_up.sentences()[1])
    ),
    # Settings
    "no shuffling": in_fit(mlp, SETTINGS, "shuffle", shuffle=False),
    "a shuffled series": in_fit(forecast, SETTINGS, "shuffle", shuffle=True),
    "another batch size": in_fit(mlp, SETTINGS, "batch_size", batch_size=32),
    "an epoch more": in_fit(mlp, SETTINGS, "epochs", epochs=5),
    "a schedule an epoch late": in_fit(forecast, OPTIMIZER, "learning rate in epoch 3", schedule=ports.halving(3)),
    "no schedule": in_fit(forecast, OPTIMIZER, "learning rate in epoch 3", schedule=None),
    "more patience": in_fit(
        mlp, SETTINGS, "EarlyStopping", "callbacks=", callbacks=[keras.callbacks.EarlyStopping(patience=4)]
    ),
    "no plateau callback": in_fit(tuning, SETTINGS, "ReduceLROnPlateau", "callbacks=", callbacks=[]),
    "a fresh model for the second fit": in_fit(tuning, SETTINGS, "starts from", continues=False),
    # Initial weights
    "torch's initialisers": in_fit(mlp, START, "first's kernel", "model.first", start=lambda model: model),
    "Glorot for He": in_layers(mlp, "second's kernel", "model.second", START, second=lambda: nn.Linear(8, 8)),
    "a uniform He": in_layers(
        mlp,
        "second's kernel",
        "model.second",
        START,
        second=lambda: keras.layer(nn.Linear(8, 8), kernel_initializer="he_uniform"),
    ),
    "a closed forget gate": in_layers(forecast, "upper's bias", "model.upper", START, upper=with_closed_forget_gate),
    "the wrong gate open": in_layers(forecast, "upper's bias", "model.upper", START, upper=SwappedGates),
    "no orthogonal start": in_layers(
        text,
        "gru's recurrent_kernel",
        "model.gru",
        START,
        gru=lambda: keras.layer(nn.GRU(8, 6, batch_first=True), recurrent_initializer="glorot_uniform"),
    ),
}

# These give data that another random draw could have given, so they show only if the source drew nothing.
LIKE_ANOTHER_DRAW = ("validation from the front", "tokens off by one")
