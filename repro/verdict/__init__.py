"""A pure function of measurements, references and thresholds. docs/verdicts.md explains the rules."""
