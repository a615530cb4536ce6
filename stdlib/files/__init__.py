"""What `io` is made of: the root boundary, and a reader and a writer for each format."""
