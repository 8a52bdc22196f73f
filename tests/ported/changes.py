"""Fits that go on from each other, weights that are set by hand, awkward names, and what cannot be ported."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

random = np.random.RandomState(0)
pictures = random.normal(size=(24, 6, 5, 2)).astype("float32")
series = random.normal(size=(24, 4, 3)).astype("float32")
amounts = random.normal(size=24)


def fit(model, x, y=amounts):
    model.compile("sgd", "mse")
    model.fit(x, y, batch_size=8)


# 1 and 2: a new head on a frozen base
base = keras.Sequential([keras.Input((6, 5, 2)), layers.Conv2D(3, 3), layers.BatchNormalization(), layers.Flatten()])
hidden = layers.Dense(4, "relu")
fit(keras.Sequential([base, hidden, layers.Dense(1)]), pictures)
base.trainable = False
fit(keras.Sequential([base, hidden, layers.Dense(5), layers.Dense(1)]), pictures)

# 3: weights by hand, whose order matters, and targets that show what they compute
by_hand = keras.Sequential([keras.Input((6, 5, 2)), layers.Conv2D(3, 2), layers.Flatten(), layers.Dense(8)])
for layer in (layers.Reshape((2, 4)), layers.GRU(3), layers.Dense(1)):
    by_hand.add(layer)
by_hand.set_weights([random.normal(scale=0.3, size=weight.shape) for weight in by_hand.get_weights()])
fit(by_hand, pictures, by_hand.predict(pictures))

# 4: names that Python or torch has a use for
torch = keras.Input((4, 3), name="lambda")
F = layers.Dense(4, name="forward")(torch)
nn = layers.Dense(5, name="os.system-x>y")(F)
first = layers.Flatten(name="training")(nn)
fit(keras.Model(torch, layers.Dense(1, name="1st")(first), name="class"), series)


# 5 to 7: gaps
class Running(layers.Layer):
    def call(self, x):
        return tf.cumsum(x, axis=1)


fit(keras.Sequential([keras.Input((4, 3)), layers.Dense(2), Running(), layers.Flatten(), layers.Dense(1)]), series)
fit(keras.Sequential([keras.Input((6, 5, 2)), layers.ConvLSTM1D(2, 3), layers.Flatten(), layers.Dense(1)]), pictures)
model = keras.Sequential([keras.Input((4, 3)), layers.Flatten(), layers.Dense(1)])
model.compile("sgd", lambda y_true, y_pred: tf.math.lgamma(tf.abs(y_true - y_pred) + 1))
model.fit(series, amounts)
