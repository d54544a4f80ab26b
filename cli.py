"""The command line, from a checkout. An installed copy offers the same as `ostinato`."""

from ostinato.cli import main

if __name__ == "__main__":
    main()
