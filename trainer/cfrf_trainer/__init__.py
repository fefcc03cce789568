"""scikit-learn estimators that grow trees, prune them and select among them."""
