"""Writers: from a `Forest` to the bytes of one format."""
