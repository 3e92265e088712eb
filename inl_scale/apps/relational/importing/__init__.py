"""Linked tables, described by a YAML file, into a store."""
