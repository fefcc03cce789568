"""Readers: from a fitted model or a model file to a `Source`."""
