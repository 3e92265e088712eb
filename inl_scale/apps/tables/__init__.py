"""Users' tables and PyG graphs, read into a store."""
