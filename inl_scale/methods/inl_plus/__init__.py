"""`inl-plus`: environments found once, before training, and fixed gates fitted from them."""
