"""Linked tables in a store: their rows and links, and what is read from them for a pair."""
