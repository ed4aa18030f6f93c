"""Task sources. Each module offers `names` and `load`, and is found through an entry point."""
