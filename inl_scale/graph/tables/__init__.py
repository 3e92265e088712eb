"""Users' node and edge tables, read into a store."""
