"""The code that runs beside the notebook.

That Python may be as old as 3.6, and has neither repro nor torch. So these modules import only each other, relatively,
with NumPy and Keras.
"""
