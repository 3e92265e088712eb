"""INL: the masks of Eq. 2, the environments of Eq. 4 and 5, and the objective of Eq. 8."""

from inl_scale.methods.method import Method

INL = Method("modularity", "gradient-variance", edge_mask="soft", feature_mask="soft", penalties=(1e-4, 1e-2, 1))
