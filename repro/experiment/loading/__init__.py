"""What it takes to load a user's file: telling it from other scripts, its own modules, and its randomness."""
