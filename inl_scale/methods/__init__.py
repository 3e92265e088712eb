"""The methods, a file or a folder for each, and the parts that they are made of."""
