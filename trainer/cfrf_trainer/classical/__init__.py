"""Trees that test one column at a time: ID3, C4.5, CART, CHAID, SLIQ and SPRINT."""
