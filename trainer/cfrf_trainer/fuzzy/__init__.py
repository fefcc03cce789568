"""The fuzzy random forest, which learns from missing, imprecise and uncertain values."""
