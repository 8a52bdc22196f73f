"""What to train and what to hold it against, and how that is loaded from a file."""
