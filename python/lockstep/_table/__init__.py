"""Parses tables for the program, which has these sources built in."""
