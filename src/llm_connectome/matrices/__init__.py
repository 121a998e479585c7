"""Feature-by-feature matrices, worked through in blocks of rows so that none is ever whole."""
