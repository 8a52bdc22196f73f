"""The one loop: a fit, a seed and a device go in, and measurements come out."""
