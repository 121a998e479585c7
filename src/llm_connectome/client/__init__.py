"""The notebook client."""
