"""Settings, each declared once for flags, YAML files and keyword arguments."""
