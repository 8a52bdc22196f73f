import keras
from keras import layers
from made_up import pictures

x, y = pictures()
inputs = keras.Input((8, 8, 3))
features = layers.Conv2D(4, 3, activation="relu")(inputs)
features = layers.MaxPooling2D()(layers.SpatialDropout2D(0.2)(features))
features = layers.Dropout(0.3)(layers.Flatten()(features), training=True)
model = keras.Model(inputs, layers.Dense(3, activation="softmax")(features))
model.compile("sgd", "sparse_categorical_crossentropy")
model.fit(x / 255, y)
