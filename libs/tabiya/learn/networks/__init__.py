"""Network parts that any domain can use."""
