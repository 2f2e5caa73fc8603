"""`python -m graphport`"""

import sys

from graphport.cli import main

sys.exit(main())
