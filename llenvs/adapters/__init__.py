"""Task sources. Each adapter offers `names` and `load`, and is found through an entry point."""
