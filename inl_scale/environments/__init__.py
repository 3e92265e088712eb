"""Who belongs with whom."""
