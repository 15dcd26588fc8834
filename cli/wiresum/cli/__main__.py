import sys

from wiresum.cli import main

sys.exit(main())
