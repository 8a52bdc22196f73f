import keras
from keras import layers
from made_up import sentences

x, y = sentences()
model = keras.Sequential(
    [
        keras.Input((7,)),
        layers.Embedding(20, 5, name="words"),
        layers.Bidirectional(layers.LSTM(4, return_sequences=True), name="both"),
        layers.GRU(6, name="gru"),
        layers.Dense(1, activation="sigmoid", name="last"),
    ]
)
model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=16, epochs=2)
