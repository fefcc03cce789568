"""Compile a fitted forest into a small, verified model."""
