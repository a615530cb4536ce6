"""Writes the types of a program in the languages of its tools and its callers."""
