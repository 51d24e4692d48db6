import sys

from largetensor.cli import main

sys.exit(main())
