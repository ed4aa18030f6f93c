"""`llenvs improve`: a better judge config from labelled rows."""
