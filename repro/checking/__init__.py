"""The step check: give a port the weights and the batches of a recording, and compare all that follows."""
