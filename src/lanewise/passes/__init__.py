"""IR-to-IR passes, one a file. `pipeline` puts them in order."""
