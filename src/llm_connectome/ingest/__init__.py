"""The stages that turn a model, its dictionaries and text into a finished run folder."""
