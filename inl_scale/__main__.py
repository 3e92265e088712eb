"""`python -m inl_scale` is the `inl-scale` command."""

from inl_scale.cli import main

raise SystemExit(main())
