"""HTML reports, from stored results alone."""
