import sys

from cofi_rs.cli import main

if __name__ == "__main__":
    sys.exit(main())
