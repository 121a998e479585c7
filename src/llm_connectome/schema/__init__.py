"""What a run is made of: its settings, manifest, activations and tables."""
