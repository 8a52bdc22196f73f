import keras
from keras import layers
from made_up import windows

x, y = windows()
model = keras.Sequential(
    [
        keras.Input((6, 2)),
        layers.LSTM(4, return_sequences=True, name="lower"),
        layers.Dropout(0.1, name="drop"),
        layers.LSTM(4, name="upper"),
        layers.Dense(1, name="last"),
    ]
)
model.compile(keras.optimizers.SGD(0.1), "huber", metrics=["mae"])
halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate if epoch < 2 else rate / 2)
model.fit(x[:160], y[:160], epochs=5, shuffle=False, validation_data=(x[160:], y[160:]), callbacks=[halving])
