"""IR-to-IR passes, one a file. `pipeline` orders those that lower a function."""
