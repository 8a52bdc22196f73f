import keras
from keras import layers
from made_up import pictures

x = pictures()[0].astype("float32") / 255
encoder = keras.Sequential(
    [
        keras.Input((8, 8, 3)),
        layers.Conv2D(4, 3, padding="same", activation="elu", name="conv"),
        layers.AveragePooling2D(2, name="pool"),
        layers.Flatten(name="flat"),
        layers.Dense(5, name="code"),
    ]
)
decoder = keras.Sequential(
    [
        keras.Input((5,)),
        layers.Dense(12, activation="relu", name="widen"),
        layers.Reshape((2, 2, 3), name="shape"),
        layers.Conv2DTranspose(4, 3, strides=2, padding="same", activation="relu", name="transposed"),
        layers.UpSampling2D(name="up"),
        layers.Conv2D(3, 1, activation="sigmoid", name="last"),
    ]
)
model = keras.Sequential([keras.Input((8, 8, 3)), encoder, decoder])
model.compile("adam", "mse")
model.fit(x, x, batch_size=4, epochs=2)
