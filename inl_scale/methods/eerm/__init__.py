"""EERM (Wu et al., 2022): editors make the environments, and the variance of their risks is minimised."""
