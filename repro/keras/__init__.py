"""All that a Keras release would do. Only `releases` can be imported without torch."""
