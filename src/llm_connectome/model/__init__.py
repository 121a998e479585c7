"""The language model and its dictionaries: their files, hooks, capture and training."""
