"""One reader per format. Each extracts the rows of its file, and passes them to `assemble_log`."""
