"""`lanewise bench models`: whole models, checked and timed beside the installed engines."""
