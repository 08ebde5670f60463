"""The cache: results, what each depends on, and the file system view that records it."""
