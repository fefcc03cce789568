"""The budget search: small new models that stand in for a source, and the choice among them."""
