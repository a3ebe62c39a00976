"""Tokenises text for the program, which carries a copy of this package and runs it on its own."""
