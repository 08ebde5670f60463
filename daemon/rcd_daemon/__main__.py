import sys

from rcd_daemon.cli.main import main

sys.exit(main())
