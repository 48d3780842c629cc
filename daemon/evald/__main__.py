"""Lets `python -m evald` stand for `evald`."""

from evald.cli import main

if __name__ == "__main__":
    main()
