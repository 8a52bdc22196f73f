import keras
from keras import layers
from made_up import houses

rooms, area, price, sold = houses()
inputs = [keras.Input((4,), name="rooms"), keras.Input((3,), name="area")]
left = layers.Dense(5, activation="relu", kernel_regularizer=keras.regularizers.L2(0.01), name="left")(inputs[0])
right = layers.Dense(5, activation="relu", kernel_constraint=keras.constraints.MaxNorm(0.5), name="right")(inputs[1])
joined = layers.Dense(6, activation="swish", name="joined")(layers.Concatenate(name="join")([left, right]))
outputs = [layers.Dense(1, name="price")(joined), layers.Dense(1, activation="sigmoid", name="sold")(joined)]
model = keras.Model(inputs, outputs)
schedule = keras.optimizers.schedules.ExponentialDecay(0.01, decay_steps=10, decay_rate=0.8, staircase=True)
model.compile(keras.optimizers.Adam(schedule), ["mse", "binary_crossentropy"], loss_weights=[1.0, 0.5])
model.fit([rooms, area], [price, sold], epochs=4)
