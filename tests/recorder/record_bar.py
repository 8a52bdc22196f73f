"""Print the progress bars of a fit from known weights, for tests/test_keras.py.

python tests/recorder/record_bar.py arrays > tests/data/bar-keras-3.10.txt
python tests/recorder/record_bar.py dataset > tests/data/bar-tf-2.0-dataset.txt
"""

import sys

import numpy as np
import tensorflow as tf
from tensorflow import keras

x = np.linspace(-1, 1, 100, dtype="float32")[:, None]
y = 3 * x**2 + 2 * x
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.05), "mse", metrics=["mae"])
if sys.argv[1] == "dataset":
    model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(32), epochs=3, shuffle=False)
else:
    model.fit(x, y, epochs=3, shuffle=False, validation_data=(x, y))
    model.evaluate(x, y)
