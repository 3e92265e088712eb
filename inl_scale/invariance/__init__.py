"""INL's three parts, for any model and any loop: masks, environments by modularity, and the penalty."""
