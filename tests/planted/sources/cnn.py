import keras
from keras import layers
from made_up import pictures

x, y = pictures()
x = x / 255
model = keras.Sequential(
    [
        keras.Input((8, 8, 3)),
        layers.Conv2D(4, 3, strides=2, padding="same", name="strided"),
        layers.BatchNormalization(momentum=0.9, name="norm"),
        layers.LeakyReLU(0.2, name="leaky"),
        layers.SpatialDropout2D(0.2, name="spatial"),
        layers.Conv2D(5, 3, padding="same", activation="relu", name="conv"),
        layers.MaxPooling2D(name="pool"),
        layers.Flatten(name="flat"),
        layers.Dropout(0.3, name="drop"),
        layers.Dense(3, name="last"),
    ]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.SGD(0.05, momentum=0.9), loss, metrics=["accuracy"])
model.fit(x[:128], y[:128], batch_size=8, epochs=2, validation_data=(x[128:], y[128:]))
