"""Find the table, the names and the numbers in a file, whatever it is about."""
