"""Load a `.cfrf` model and predict with it."""

__version__ = "0.1.0"
