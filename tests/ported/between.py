"""What sources do around their fits, which three steps of training do not show."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

x = np.random.RandomState(0).normal(size=(48, 4)).astype("float32")
y = x.sum(1)


def network(*middle, optimizer="adam", **settings):
    model = keras.Sequential([keras.Input((4,)), *middle, layers.Dense(3, "tanh"), layers.Dense(1)])
    model.compile(optimizer, "mse", **settings)
    return model


saved = network()
saved.fit(x, y)
saved.save("saved.keras")
loaded = keras.models.load_model("saved.keras")
loaded.fit(x, y)

noisy = x + np.random.normal(0, 0.1, x.shape)
rows = np.random.permutation(48)
model = network()
model.fit(noisy[rows[:36]], y[rows[:36]], validation_data=(x[rows[36:]], y[rows[36:]]))
model.fit(x[rows[:36]], y[rows[:36]], validation_data=(x[rows[36:]], y[rows[36:]]))
for _ in range(2):
    rows = np.random.permutation(48)
    network().fit(x[rows[:36]], y[rows[:36]], validation_data=(x[rows[36:]], y[rows[36:]]))


class MonteCarlo(layers.Dropout):
    def call(self, inputs):
        return super().call(inputs, training=True)


class Thinned(layers.Layer):
    def call(self, inputs, training=False):
        return tf.nn.dropout(inputs, 0.25) if training else inputs


class Bounded(layers.Layer):
    def build(self, shape):
        self.factors = self.add_weight(shape=(4,), constraint=keras.constraints.MaxNorm(3))

    def call(self, inputs):
        return inputs * self.factors


class MoreDropout(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.model.layers[0].rate = epoch / 10


network(MonteCarlo(0.2)).fit(x, y)
network(Thinned()).fit(x, y)
standardise = layers.Normalization()
standardise.adapt(x)
network(standardise, layers.Dense(4), layers.PReLU()).fit(x, y)


def close(y_true, y_pred):
    return keras.ops.cast(keras.ops.abs(y_true - y_pred[:, 0]) < 1.5, "float32")


network(metrics=[close]).fit(x, y)

network(Bounded()).fit(x, y)
optimizer = keras.optimizers.AdamW(weight_decay=1e-4)
optimizer.exclude_from_weight_decay(var_names=["bias"])
network(optimizer=optimizer).fit(x, y)

network().fit(x, y, epochs=9, validation_split=0.25, validation_freq=3, callbacks=[keras.callbacks.EarlyStopping()])
network(layers.Dropout(0.1), run_eagerly=True).fit(x, y, epochs=3, callbacks=[MoreDropout()])
head = model.layers[-1]
head.kernel.assign(head.kernel_initializer(head.kernel.shape) + 1)
model.fit(x, y)
loaded.layers[-1].set_weights([np.ones((3, 1)), np.zeros(1)])
loaded.fit(x, y)
steps = [lambda: network().fit(x, y), lambda: 1 / 0]
for step in steps:
    step()
