import sys

from evflow.cli.main import main

sys.exit(main())
