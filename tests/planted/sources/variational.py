import keras
from keras import layers, ops
from made_up import windows

x, y = windows()
inputs = keras.Input(x.shape[1:])
state = layers.Dropout(0.2)(layers.GRU(4)(inputs))
mean, spread = layers.Dense(3)(state), layers.Dense(3)(state)
noise = layers.Lambda(lambda like: keras.random.normal(ops.shape(like), seed=1), output_shape=(3,))(mean)
deviation = layers.Activation("exponential")(spread)
model = keras.Model(inputs, layers.Dense(1)(layers.Add()([mean, layers.Multiply()([deviation, noise])])))
model.compile("sgd", "mse")
model.fit(x, y)
