"""Queries and commands: typed rows in and out of SQLite, PostgreSQL, MySQL, DuckDB and modules."""
