"""The applications. They build on the core, which reaches them only through `utils/applications.py`."""
