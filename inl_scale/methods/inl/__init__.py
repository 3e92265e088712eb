"""INL (Li et al., 2023): learned masks, environments by modularity, and a penalty on the variance of gradients."""
