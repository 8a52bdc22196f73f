"""Run a notebook in real Keras, in another process, and write down what its fits do."""
