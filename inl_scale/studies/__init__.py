"""Search, selection and comparison of runs."""
