"""What a notebook, a script or a log says about its fits."""
