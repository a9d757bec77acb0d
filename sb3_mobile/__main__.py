"""`python -m sb3_mobile` is the `sb3-mobile` command."""

from sb3_mobile.cli import main

raise SystemExit(main())
