import sys

from peewit.cli import main

sys.exit(main())
