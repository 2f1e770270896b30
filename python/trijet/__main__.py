"""`python -m trijet` is the `trijet` command."""

from _trijet_command import main

if __name__ == "__main__":
    main()
