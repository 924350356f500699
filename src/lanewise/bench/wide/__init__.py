"""`lanewise bench --wide`: every function, interface and dtype, at sizes drawn from a seed."""
