import keras
import numpy as np
from keras import layers
from made_up import clusters

x, y = clusters()
order = np.random.permutation(len(x))
train, test = order[:300], order[300:]
data = {"x": x[train], "y": y[train], "validation_data": (x[test], y[test])}
model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Rescaling(0.25, name="scale"),
        layers.Dense(7, activation="relu", name="base"),
        layers.BatchNormalization(name="norm"),
        layers.Dense(3, activation="softmax", name="head"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(**data, epochs=2, class_weight={0: 1.0, 1: 2.0, 2: 3.0})

model.get_layer("base").trainable = False
model.get_layer("norm").trainable = False
model.compile(keras.optimizers.SGD(0.02), "sparse_categorical_crossentropy")
model.fit(**data, epochs=3, callbacks=[keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1)])
