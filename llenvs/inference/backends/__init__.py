"""One thin module for each kind of model host."""
