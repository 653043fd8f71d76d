"""`python -m distboost` is the `distboost` command."""

from distboost.cli import main

if __name__ == "__main__":
    main(prog_name="distboost")
