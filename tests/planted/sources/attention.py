import keras
from keras import layers
from made_up import sentences

x, y = sentences()
tokens = keras.Input((7,))
words = layers.Embedding(20, 8, name="words")(tokens)
attended = layers.MultiHeadAttention(num_heads=2, key_dim=4, name="attention")(words, words)
normed = layers.LayerNormalization(name="norm")(layers.Add(name="residual")([words, attended]))
hidden = layers.Dense(6, activation="gelu", name="hidden")(layers.GlobalAveragePooling1D(name="mean")(normed))
model = keras.Model(tokens, layers.Dense(1, activation="sigmoid", name="last")(hidden))
model.compile(keras.optimizers.AdamW(0.003, weight_decay=0.05), "binary_crossentropy")
model.fit(x, y, epochs=2)
