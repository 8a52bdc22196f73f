"""From what is known of a fit to the text of a module that ports it."""
