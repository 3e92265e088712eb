"""What is predicted. A task owns its labels, its loss, its metrics and its output columns."""
