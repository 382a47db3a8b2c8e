import sys

from qdlab.cli import main

sys.exit(main())
