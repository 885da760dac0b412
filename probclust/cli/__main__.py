from probclust.cli import main

raise SystemExit(main())
