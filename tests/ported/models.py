"""Small Keras models that use every layer which `repro port` knows. Each function is one case, and fits once."""

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import constraints, initializers, layers, regularizers

random = np.random.RandomState(0)
table = random.normal(size=(48, 6)).astype("float32")
pictures = random.normal(size=(48, 9, 8, 3)).astype("float32")
series = random.normal(size=(48, 7, 3)).astype("float32")
tokens = random.randint(1, 20, size=(48, 7)) * (np.arange(7) < random.randint(2, 8, size=(48, 1)))
amounts = table[:, :2] @ [1.0, -2.0]
labels = random.randint(3, size=48)
flags = labels % 2
CASES = []


def case(function):
    CASES.append(function)
    return function


def fit(model, x, y, loss="mse", **settings):
    model.compile("sgd", loss, **settings)
    model.fit(x, y, batch_size=8)


def chain(x, y, *parts, loss="mse", **settings):
    fit(keras.Sequential([keras.Input(x.shape[1:]), *parts]), x, y, loss, **settings)


@case
def activations():
    names = ["relu", "tanh", "elu", "selu", "gelu", "swish", "softplus", "softsign", "hard_sigmoid", "sigmoid"]
    inputs = keras.Input((6,))
    branches = [layers.Dense(2 + place, activation=name)(inputs) for place, name in enumerate(names)]
    fit(keras.Model(inputs, layers.Dense(1, activation="exponential")(layers.concatenate(branches))), table, amounts)


@case
def activation_layers():
    chain(
        table,
        labels,
        *(layers.Dense(7), layers.LeakyReLU(0.1), layers.Dense(8), layers.ELU(0.5), layers.Dense(5), layers.PReLU()),
        *(layers.Dense(9, activation=tf.nn.leaky_relu), layers.Dense(6, activation=layers.LeakyReLU())),
        *(layers.Dense(7, activation=lambda x: x * tf.sigmoid(2 * x)), layers.ReLU(0.5, 0.1)),
        *(layers.Activation("linear"), layers.Dense(3), layers.Softmax()),
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2)],
    )


@case
def initializers_and_penalties():
    chain(
        table,
        flags,
        layers.Dense(20, "relu", kernel_initializer="he_normal", kernel_regularizer=regularizers.l2(0.01)),
        layers.Dense(21, "tanh", activity_regularizer=regularizers.l1(0.01), bias_initializer="ones"),
        layers.Dense(22, kernel_initializer=initializers.RandomNormal(0.1, 0.2), kernel_constraint="non_neg"),
        layers.Dense(23, kernel_initializer=initializers.VarianceScaling(0.5, "fan_out"), use_bias=False),
        layers.Dense(24, bias_initializer=initializers.Constant(0.1), kernel_constraint=constraints.MaxNorm(0.5)),
        layers.Dense(1, "sigmoid", kernel_regularizer=regularizers.l1_l2(0.01, 0.02)),
        loss=keras.losses.BinaryCrossentropy(label_smoothing=0.1),
        metrics=["acc", keras.metrics.AUC(name="area"), keras.metrics.Precision(0.4), "mae"],
    )


@case
def normalizations_and_noise():
    normalization = layers.Normalization()
    normalization.adapt(table)
    chain(
        table,
        amounts,
        *(normalization, layers.GaussianNoise(0.1), layers.Dense(5), layers.BatchNormalization(momentum=0.9)),
        *(layers.Dropout(0.3), layers.Dense(8), layers.LayerNormalization(), layers.Dense(4)),
        *(layers.BatchNormalization(scale=False), layers.UnitNormalization(), layers.Dense(1)),
        loss=keras.losses.Huber(0.5),
    )


@case
def whole_numbers_in_one_column():
    fit(keras.Sequential([layers.Dense(3), layers.Dense(1)]), tf.range(48)[:, None], amounts, "mae")


@case
def convolutions():
    chain(
        pictures,
        keras.utils.to_categorical(labels),
        *(layers.Rescaling(0.5, 1), layers.Conv2D(4, 3, padding="same", activation="relu")),
        *(layers.Conv2D(5, (2, 3), padding="same"), layers.BatchNormalization(), layers.SpatialDropout2D(0.2)),
        *(layers.ZeroPadding2D(((1, 0), (2, 1))), layers.Conv2D(6, 3, dilation_rate=2), layers.GroupNormalization(2)),
        *(layers.Conv2D(3, 3, strides=2, padding="same"), layers.MaxPooling2D(padding="same")),
        *(layers.Flatten(), layers.Dropout(0.5), layers.Dense(3)),
        loss=keras.losses.CategoricalCrossentropy(from_logits=True),
    )


@case
def separable_convolutions():
    chain(
        pictures,
        amounts,
        *(layers.SeparableConv2D(4, 3, padding="same", depth_multiplier=2), layers.Cropping2D((1, 0))),
        *(layers.DepthwiseConv2D(2, activation="tanh"), layers.AveragePooling2D(3, 2, "same"), layers.Dense(5)),
        *(layers.Conv2D(6, 1), layers.GlobalAveragePooling2D(), layers.Dense(1)),
    )


@case
def autoencoder():
    images = 1 / (1 + np.exp(-pictures[:, :8]))
    encoder = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(5)])
    decoder = keras.Sequential(
        [
            *(keras.Input((5,)), layers.Dense(12, "relu"), layers.Reshape((2, 2, 3))),
            layers.Conv2DTranspose(4, 3, strides=2, padding="same", activation="relu"),
            *(layers.Conv2DTranspose(5, 4, strides=2, padding="same"), layers.MaxPooling2D(4)),
            *(layers.UpSampling2D(), layers.UpSampling2D(interpolation="bilinear")),
            layers.Conv2DTranspose(3, 3, padding="same", activation="sigmoid"),
        ]
    )
    fit(keras.Sequential([encoder, decoder]), images, images, "binary_crossentropy")


@case
def skip_connections():
    inputs = keras.Input((9, 8, 3))
    first = layers.Conv2D(4, 3, padding="same", activation="relu")(inputs)
    second = layers.Conv2D(4, 3, padding="same")(first)
    gate = layers.Reshape((1, 1, 4))(layers.Dense(4, "sigmoid")(layers.GlobalMaxPooling2D()(second)))
    joined = layers.Concatenate()([layers.Add()([first, layers.Multiply()([second, gate])]), inputs])
    outputs = layers.Conv2D(3, 1, activation="softmax")(joined)
    fit(keras.Model(inputs, outputs), pictures, pictures.argmax(-1), "sparse_categorical_crossentropy")


@case
def one_dimension():
    chain(
        series,
        amounts,
        *(layers.Conv1D(4, 3, padding="causal", dilation_rate=2), layers.SpatialDropout1D(0.1), layers.UpSampling1D()),
        *(layers.Conv1DTranspose(5, 3, strides=2), layers.MaxPooling1D(), layers.SeparableConv1D(6, 2)),
        *(layers.AveragePooling1D(2), layers.ZeroPadding1D(), layers.LSTM(3, return_sequences=True)),
        *(layers.BatchNormalization(), layers.Permute((2, 1)), layers.Flatten(), layers.Dense(1)),
    )


@case
def three_dimensions():
    clips = pictures.reshape(48, 3, 6, 4, 3)
    inputs = keras.Input(clips.shape[1:])
    x = layers.SpatialDropout3D(0.1)(layers.Conv3D(4, 2)(layers.ZeroPadding3D(1)(inputs)))
    x = layers.Conv3DTranspose(2, 2)(layers.UpSampling3D()(layers.AveragePooling3D(2)(x)))
    x = layers.GaussianDropout(0.2)(layers.MaxPooling3D(2)(x))
    rows = layers.DepthwiseConv1D(2, depth_multiplier=2)(layers.Reshape((-1, 2))(x))
    pooled = [layers.GlobalMaxPooling3D()(x), layers.GlobalAveragePooling3D()(x), layers.GlobalMaxPooling1D()(rows)]
    x = layers.AlphaDropout(0.1)(layers.concatenate(pooled))
    fit(keras.Model(inputs, layers.Dense(1)(x)), clips, amounts)


@case
def recurrent():
    chain(
        series,
        series,
        layers.SimpleRNN(4, return_sequences=True, activation="relu", dropout=0.2, recurrent_dropout=0.2),
        layers.Bidirectional(layers.GRU(5, return_sequences=True, dropout=0.2), merge_mode="sum"),
        *(layers.Bidirectional(layers.LSTM(3)), layers.RepeatVector(7)),
        layers.RNN(layers.LSTMCell(6), return_sequences=True, go_backwards=True),
        *(layers.TimeDistributed(layers.Dense(3, "tanh")), layers.Lambda(lambda x: x * 100.0)),
    )


@case
def stacked_cells():
    chain(series, amounts, layers.RNN([layers.LSTMCell(4), layers.LSTMCell(5)]), layers.Dense(1))


@case
def encoder_and_decoder():
    source, target = keras.Input((7, 3), name="source"), keras.Input((7,), name="target")
    memory, hidden, cell = layers.LSTM(4, return_sequences=True, return_state=True)(source)
    decoded = layers.LSTM(4, return_sequences=True)(layers.Embedding(20, 5)(target), initial_state=[hidden, cell])
    context = layers.Attention(use_scale=True)([decoded, memory])
    other = layers.AdditiveAttention()([decoded, memory])
    outputs = layers.Dense(20, "softmax")(layers.Average()([context, other, decoded]))
    fit(keras.Model([source, target], outputs), [series, tokens], tokens, "sparse_categorical_crossentropy")


@case
def masks():
    embedding = layers.Embedding(20, 4, mask_zero=True)
    both_ways = layers.Bidirectional(layers.LSTM(3, return_sequences=True))
    chain(tokens, flags, embedding, both_ways, layers.GRU(5), layers.Dense(1, "sigmoid"), loss="binary_crossentropy")


@case
def masked_pooling():
    padded = series * (tokens > 0)[..., None]
    parts = layers.Masking(), layers.SimpleRNN(4, return_sequences=True), layers.GlobalAveragePooling1D()
    chain(padded, amounts, *parts, layers.Dense(1))


class Block(layers.Layer):
    def __init__(self, key_dim):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, key_dim, dropout=0.1)
        self.norm = layers.LayerNormalization(epsilon=1e-6)
        self.feed_forward = keras.Sequential([layers.Dense(9, "relu"), layers.Dense(6)])

    def call(self, inputs):
        attended = self.norm(inputs + self.attention(inputs, inputs))
        return attended + self.feed_forward(attended)


class Positions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.words = layers.Embedding(20, 6)
        self.places = layers.Embedding(7, 6)

    def call(self, x):
        waves = tf.constant(np.sin(np.arange(42).reshape(7, 6)), "float32")
        return self.words(x) + self.places(tf.range(tf.shape(x)[-1])) + waves


@case
def transformer():
    chain(tokens, amounts, Positions(), Block(3), Block(4), layers.GlobalMaxPooling1D(), layers.Dense(1))


@case
def masked_attention():
    inputs = keras.Input((7,), dtype="int32")
    words = layers.Embedding(20, 6, mask_zero=True)(inputs)
    attended = layers.MultiHeadAttention(2, 4, value_dim=5)(words, words, use_causal_mask=True)
    fit(keras.Model(inputs, layers.Dense(1)(layers.GlobalAveragePooling1D()(attended))), tokens, amounts)


@case
def shared_layers_and_several_outputs():
    user, item, extra = keras.Input((1,), name="user"), keras.Input((1,), name="item"), keras.Input((6,), name="extra")
    embedding = layers.Embedding(20, 4)
    tower = keras.Sequential([layers.Flatten(), layers.Dense(5, "tanh")])
    left, right = tower(embedding(user)), tower(embedding(item))
    score = layers.Dot(1, normalize=True, name="score")([left, right])
    features = layers.concatenate([layers.Subtract()([left, right]), layers.Maximum()([left, right]), extra])
    kind = layers.Dense(3, "softmax", name="kind")(features)
    fit(
        keras.Model([user, item, extra], [score, kind]),
        {"user": tokens[:, 0], "item": tokens[:, 1], "extra": table},
        [amounts, labels],
        ["mae", "sparse_categorical_crossentropy"],
        loss_weights=[0.5, 2.0],
        metrics={"kind": ["accuracy"], "score": ["mse"]},
    )


@case
def pictures_over_time():
    clips = pictures.reshape(48, 3, 6, 4, 3)
    frames = layers.TimeDistributed(layers.Conv2D(2, 3, activation="relu")), layers.TimeDistributed(layers.Flatten())
    chain(clips, amounts, *frames, layers.GRU(3), layers.Dense(1))


class Weighing(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(name="w", shape=(shape[-1], 1), initializer="random_normal")
        self.b = self.add_weight(name="b", shape=(shape[1], 1), initializer="zeros")

    def call(self, x):
        scores = tf.squeeze(tf.tanh(tf.tensordot(x, self.w, 1) + self.b), -1)
        shares = tf.expand_dims(tf.nn.softmax(scores), -1)
        return tf.concat([tf.reduce_sum(x * shares, axis=1), x[:, -1], x[:, ::-1][:, 2, :2]], -1)


def relative_error(y_true, y_pred):
    error = tf.abs(y_true - y_pred)
    return tf.reduce_mean(tf.where(error < 1.0, tf.square(error) / 2, error - 0.5) / tf.maximum(tf.abs(y_true), 1), -1)


def focused(y_true, y_pred):
    return keras.losses.binary_crossentropy(y_true, y_pred) * tf.abs(y_true - y_pred)[:, 0]


class Affine(layers.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, shape):
        self.w = self.add_weight(name="w", shape=(shape[-1], self.units))
        self.moving_mean = self.add_weight(
            name="moving_mean", shape=(self.units,), initializer="zeros", trainable=False
        )

    def call(self, x, training=False):
        product = tf.matmul(x, self.w)
        if training:
            self.moving_mean.assign_add(0.1 * tf.reduce_mean(product, 0))
        return product


@case
def own_layers_of_one_class():
    chain(table, 1.0 * flags, Affine(5), Affine(4), layers.Dense(1, "sigmoid"), loss=focused, metrics=["accuracy"])


def spread(y_true, y_pred):
    return tf.sqrt(tf.reduce_mean((y_pred - tf.reduce_mean(y_pred)) ** 2))


@case
def own_layer_and_loss():
    chain(series, amounts, layers.Dense(4), Weighing(), layers.Dense(1), loss=relative_error, metrics=[spread])


class Centring(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="ones")
        self.average = self.add_weight(name="average", shape=shape[-1:], initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if not training:
            return self.gain * (x - self.average)
        mean, variance = tf.nn.moments(x, [0])
        self.average.assign(0.9 * self.average + 0.1 * mean)
        return self.gain * (x - mean) / tf.sqrt(variance + 0.01)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden = [layers.Dense(5, "relu"), layers.Dense(4)]
        self.centring = Centring()
        self.always = layers.Dropout(0.25)
        self.head = layers.Dense(1)

    def call(self, inputs, training=False):
        for layer in self.hidden:
            inputs = layer(inputs)
        return self.head(self.always(self.centring(inputs, training=training), training=True))


@case
def subclassed():
    fit(Subclassed(), table, amounts)


class Untold(keras.Model):
    """Keras 3 runs it as in evaluation throughout, and Keras 2 only its dropout."""

    def __init__(self):
        super().__init__()
        self.first = keras.Sequential([layers.Dense(5), layers.BatchNormalization(), layers.Dropout(0.2)])
        self.never = layers.Dropout(0.25)
        self.head = layers.Dense(1)

    def call(self, inputs):
        return self.head(self.never(self.first(inputs), training=False))


@case
def never_training():
    fit(Untold(), table, amounts)


class Sampling(layers.Layer):
    def call(self, inputs):
        mean, log_variance = inputs
        self.add_loss(-0.5 * tf.reduce_mean(1 + log_variance - tf.square(mean) - tf.exp(log_variance)))
        return mean + tf.exp(0.5 * log_variance) * tf.random.normal(tf.shape(mean))


@case
def variational():
    inputs = keras.Input((6,))
    hidden = layers.Dense(5, "relu")(inputs)
    z_mean, z_log_var = layers.Dense(2)(hidden), layers.Dense(2)(hidden)
    z = Sampling()([z_mean, z_log_var])
    fit(keras.Model(inputs, layers.Dense(6)(z)), table, table)


class OwnStep(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input((6,)), layers.Dense(3, "tanh")])
        self.decoder = keras.Sequential([keras.Input((3,)), layers.Dense(6)])
        self.tracker = keras.metrics.Mean(name="loss")

    @property
    def metrics(self):
        return [self.tracker]

    def train_step(self, data):
        with tf.GradientTape() as tape:
            code = self.encoder(data)
            loss = tf.reduce_mean(tf.square(self.decoder(code) - data)) + tf.reduce_mean(tf.abs(code))
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))  # noqa: B905
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


@case
def own_train_step():
    fit(OwnStep(), table, None, None)


@case
def weights_set_by_hand():
    model = keras.Sequential([keras.Input((7,)), layers.Embedding(20, 3), layers.Conv1D(2, 3), layers.Flatten()])
    model.add(layers.Dense(1))
    for layer in model.layers:
        layer.set_weights([random.normal(size=weight.shape) for weight in layer.get_weights()])
    model.layers[0].trainable = False
    fit(model, tokens, amounts)


if __name__ == "__main__":
    for function in CASES:
        function()
