"""Right ports, in as many styles as people write them. Each is a function of `ports`, with its arguments."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from planted import ports
from planted.ports import attention, autoencoder, call, cnn, forecast, keras, mlp, text, towers, tuning
from planted.sources import made_up
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from repro import Data, Keras


def glorot(*shape):
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


def he_normal(weight, fan_in):
    std = math.sqrt(2 / fan_in) / 0.87962566
    return nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)


class BareParameters(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w3 = glorot(6, 8), glorot(8, 3)
        self.w2 = nn.Parameter(he_normal(torch.empty(8, 8), 8))
        self.b1, self.b2, self.b3 = (nn.Parameter(torch.zeros(size)) for size in (8, 8, 3))

    def forward(self, x):
        x = F.dropout((x @ self.w1 + self.b1).clamp(min=0), 0.25, self.training)
        return torch.tanh(x @ self.w2 + self.b2) @ self.w3 + self.b3


class DefinedBackwards(nn.Module):
    """It also drops before its ReLU, which works in place."""

    def __init__(self):
        super().__init__()
        self.out, self.middle, self.entry = nn.Linear(8, 3), nn.Linear(8, 8), nn.Linear(6, 8)
        self.noise = nn.Dropout(0.25)
        for layer in (self.out, self.middle, self.entry):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        he_normal(self.middle.weight, 8)

    def forward(self, x):
        return self.out(self.middle(F.relu(self.noise(self.entry(x)), inplace=True)).tanh())


class FunctionalCnn(nn.Module):
    """It pools before its ReLU, which gives the same."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(3, 4, 3, 2), nn.Conv2d(4, 5, 3, padding="same")])
        self.bn = nn.BatchNorm2d(4, eps=1e-3, momentum=0.1)
        self.fc = nn.Linear(20, 3)
        keras.initialised(self)

    def forward(self, x):
        x = F.leaky_relu(self.bn(self.convolutions[0](F.pad(x, (0, 1, 0, 1)))), 0.2)
        x = F.relu(F.max_pool2d(self.convolutions[1](F.dropout2d(x, 0.2, self.training)), 2))
        return self.fc(F.dropout(x.reshape(len(x), -1), 0.3, self.training))


class OneLstmForEachDirection(nn.Module):
    def __init__(self):
        super().__init__()
        self.forwards = nn.LSTM(5, 4, batch_first=True)
        self.backwards = nn.LSTM(5, 4, batch_first=True)

    def forward(self, x):
        return torch.cat([self.forwards(x)[0], self.backwards(x.flip(1))[0].flip(1)], -1)


class CellLoop(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell
        layer = keras.initialised(nn.GRU(cell.input_size, cell.hidden_size))
        cell.load_state_dict({name.removesuffix("_l0"): value for name, value in layer.state_dict().items()})

    def forward(self, x):
        state = None
        for step in x.unbind(1):
            state = self.cell(step, state)
        return state


class AttentionByHand(nn.Module):
    def __init__(self, scale=0.5):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(8, 8) for _ in range(4))
        self.scale = scale

    def forward(self, x):
        query, key, value = (f(x).unflatten(-1, (2, 4)).transpose(1, 2) for f in (self.query, self.key, self.value))
        scores = (query @ key.mT * self.scale).softmax(-1)
        return x + self.out((scores @ value).transpose(1, 2).flatten(2))


class NamedTowers(ports.Towers):
    """It computes its towers and its outputs in the other order."""

    def forward(self, area, rooms):
        joined = F.silu(self.joined(torch.cat([self.right(area).relu(), self.left(rooms).relu()], 1)))
        return {"sold": self.sold(joined), "price": self.price(joined)}


def named_houses():
    rooms, area, price, sold = made_up.houses()
    return {"area": area, "rooms": rooms}, {"sold": sold, "price": price}


def picture_loaders():
    x, y = map(torch.tensor, made_up.pictures())
    x = x.permute(0, 3, 1, 2) / 255
    train = DataLoader(TensorDataset(x[:128], y[:128]), batch_size=8, shuffle=True)
    return Data(train, validation=DataLoader(TensorDataset(x[128:], y[128:]), batch_size=8))


def split_by_hand():
    x, y = ports.one_hot_clusters()
    return Data((x[:320], y[:320]), validation=(x[320:], y[320:]))


class LstmByHand(nn.Module):
    def __init__(self, inputs, order="ifgo"):
        super().__init__()
        self.from_input = nn.Linear(inputs, 16)
        self.from_state = keras.layer(nn.Linear(4, 16, bias=False), kernel_initializer="orthogonal")
        self.order = order
        keras.initialised(self.from_input)
        self.from_input.bias.data.chunk(4)[order.index("f")].fill_(1)

    def forward(self, x):
        state = cell = x.new_zeros(len(x), 4)
        for step in x.unbind(1):
            gates = dict(zip(self.order, (self.from_input(step) + self.from_state(state)).chunk(4, 1), strict=True))
            cell = gates["f"].sigmoid() * cell + gates["i"].sigmoid() * gates["g"].tanh()
            state = gates["o"].sigmoid() * cell.tanh()
        return state


class FusedAttention(nn.Module):
    def __init__(self, is_causal=False):
        super().__init__()
        self.packed, self.out = nn.Linear(8, 24), nn.Linear(8, 8)
        self.is_causal = is_causal
        keras.initialised(self)
        for part in self.packed.weight.data.chunk(3):
            nn.init.xavier_uniform_(part)

    def forward(self, x):
        query, key, value = self.packed(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=self.is_causal)
        return x + self.out(attended.transpose(1, 2).flatten(2))


class NormByHand(nn.Module):
    def __init__(self, correction=0):
        super().__init__()
        self.shift, self.gain = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.ones(8))
        self.correction = correction

    def forward(self, x):
        variance, mean = torch.var_mean(x, -1, correction=self.correction, keepdim=True)
        return (x - mean) / (variance + 1e-3).sqrt() * self.gain + self.shift


def loaded_in_reverse():
    x, y = made_up.sentences()
    return x[::-1].copy(), y[::-1].copy()


def staircase(epoch, _):
    """The source has 8 steps in an epoch, and lowers its rate after every 10."""
    return 0.01 * 0.8 ** (epoch * 8 // 10)


CHANNELS_FIRST = call(lambda x: x.permute(0, 3, 1, 2))
CHANNELS_LAST = call(lambda x: x.permute(0, 2, 3, 1))

RIGHT = {
    **{f"the usual {port.__name__}": partial(port) for port in (mlp, cnn, autoencoder, text)},
    **{f"the usual {port.__name__}": partial(port) for port in (forecast, towers, attention, tuning)},
    "bare parameters": partial(mlp, model=BareParameters),
    "layers defined backwards": partial(mlp, model=DefinedBackwards, data=split_by_hand, validation_split=0),
    "class numbers, and torch's loss and Adam": partial(
        mlp, data=made_up.clusters, loss=nn.CrossEntropyLoss(), optimizer=partial(torch.optim.Adam, lr=0.01, eps=1e-7)
    ),
    "log_softmax and nll_loss": partial(
        mlp, layers={"end": lambda: nn.LogSoftmax(1)}, data=made_up.clusters, loss=F.nll_loss
    ),
    "an older release": partial(mlp, keras=Keras("tf-2.0")),
    "functional calls, and torch's BatchNorm and SGD": partial(
        cnn, model=FunctionalCnn, loss=F.cross_entropy, optimizer=partial(torch.optim.SGD, lr=0.05, momentum=0.9)
    ),
    "channels last": partial(
        cnn,
        layers={"entry": CHANNELS_FIRST, "flat": call(lambda x: x.permute(0, 2, 3, 1).flatten(1))},
        data=partial(ports.picture_data, axes=(0, 1, 2, 3)),
    ),
    "scaling in the model": partial(
        cnn, layers={"entry": call(lambda x: x / 255)}, data=partial(ports.picture_data, scale=1)
    ),
    "a DataLoader": partial(cnn, data=picture_loaders),
    "an autoencoder with channels last": partial(
        autoencoder,
        layers={
            "entry": CHANNELS_FIRST,
            "flat": call(lambda x: x.permute(0, 2, 3, 1).flatten(1)),
            "shape": call(lambda x: x.view(-1, 2, 2, 3).permute(0, 3, 1, 2)),
            "end": CHANNELS_LAST,
        },
        data=partial(ports.same_pictures, axes=(0, 1, 2, 3)),
        loss=nn.MSELoss(),
    ),
    "time first, and the last state": partial(
        text,
        layers={
            "words": lambda: nn.Sequential(ports.Call(torch.t), nn.Embedding(20, 5)),
            "both": lambda: nn.LSTM(5, 4, bidirectional=True),
            "gru": lambda: nn.GRU(8, 6),
            "step": call(lambda result: result[1][0]),
        },
    ),
    "one LSTM for each direction": partial(text, layers={"both": OneLstmForEachDirection, "sequence": None}),
    "a loop over a cell": partial(text, layers={"gru": lambda: CellLoop(nn.GRUCell(8, 6)), "step": None}),
    "one stacked LSTM": partial(
        forecast,
        layers={"lower": lambda: nn.LSTM(2, 4, 2, batch_first=True, dropout=0.1)}
        | dict.fromkeys(["sequence", "drop", "upper"]),
        loss=nn.HuberLoss(),
    ),
    "a schedule by the step": partial(
        forecast,
        schedule=None,
        optimizer=keras.optimizer("sgd", learning_rate=lambda step: 0.1 / 2 ** max(step // 5 - 1, 0)),
    ),
    "dicts, in another order": partial(
        towers,
        model=NamedTowers,
        data=named_houses,
        loss={"sold": keras.loss("binary_crossentropy"), "price": keras.loss("mse")},
        loss_weights={"sold": 0.5, "price": 1.0},
    ),
    "a penalty by hand": partial(
        towers, model=partial(ports.Towers, l2=0), penalty=lambda model: 0.01 * model.left.weight.square().sum()
    ),
    "an LSTM by hand": partial(forecast, layers={"upper": lambda: LstmByHand(4), "step": None}),
    "an LSTM with its gates in another order": partial(
        forecast, layers={"upper": lambda: LstmByHand(4, "ifog"), "step": None}
    ),
    "packed attention": partial(attention, layers={"attention": FusedAttention}),
    "LayerNorm by hand": partial(attention, layers={"norm": NormByHand}),
    "a convolution for a dense layer": partial(
        mlp, layers={"last": lambda: nn.Sequential(nn.Unflatten(1, (8, 1)), nn.Conv1d(8, 3, 1), nn.Flatten())}
    ),
    "a sigmoid in the model, and BCELoss": partial(
        text, layers={"last": lambda: nn.Sequential(nn.Linear(6, 1), nn.Sigmoid(), nn.Flatten(0))}, loss=nn.BCELoss()
    ),
    "rows in another order": partial(text, data=loaded_in_reverse),
    "dropout before flattening": partial(cnn, layers={"flat": lambda: nn.Dropout(0.3), "drop": nn.Flatten}),
    "spatial dropout before the activation": partial(
        cnn, layers={"leaky": lambda: nn.Dropout2d(0.2), "spatial": lambda: nn.LeakyReLU(0.2)}
    ),
    "adaptive pooling": partial(
        attention,
        layers={"mean": lambda: nn.Sequential(ports.Call(lambda x: x.mT), nn.AdaptiveAvgPool1d(1), nn.Flatten())},
    ),
    "half the scaling in each": partial(
        tuning, layers={"scale": call(lambda x: x / 2)}, first={"data": partial(ports.randomly_split, scale=2)}
    ),
    "attention by hand": partial(attention, layers={"attention": AttentionByHand}),
    "scaling in the data": partial(
        tuning, layers={"scale": None}, first={"data": partial(ports.randomly_split, scale=4)}
    ),
}
