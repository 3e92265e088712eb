"""Many runs, and the choice among them: `auto` and `compare`."""
