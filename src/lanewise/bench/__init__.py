"""`lanewise bench`: each case beside whichever peers are installed."""
