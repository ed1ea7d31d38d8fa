"""One module a command, named `command`. Each imports its work when it runs, so that `--help` is quick."""
