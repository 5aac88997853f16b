"""Arrays and tables, to and from files and frameworks."""
