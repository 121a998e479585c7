"""Two runs side by side, and the twins that tell what a model has learned."""
