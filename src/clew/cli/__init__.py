"""The command line: it parses arguments, calls the public API, and prints the results."""
