import keras
from keras import layers
from made_up import clusters

x, y = clusters()
model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(8, activation="relu", name="first"),
        layers.Dropout(0.25, name="drop"),
        layers.Dense(8, activation="tanh", kernel_initializer="he_normal", name="second"),
        layers.Dense(3, activation="softmax", name="last"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "categorical_crossentropy", metrics=["accuracy"])
stopping = keras.callbacks.EarlyStopping(patience=3)
model.fit(x, keras.utils.to_categorical(y), batch_size=20, epochs=4, validation_split=0.2, callbacks=[stopping])
