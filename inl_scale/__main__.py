from inl_scale.cli import main

raise SystemExit(main())
