"""The store, its schema, splits and table import."""
