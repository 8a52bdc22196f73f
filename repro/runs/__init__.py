"""Runs: their settings and plans, the executors that carry them out, and their results on disk."""
