"""Whether new data is like that which a model was trained on, and what score to expect on it."""
