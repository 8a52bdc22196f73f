"""The machine that training runs on: its devices, its limits, and what makes its arithmetic repeatable."""
