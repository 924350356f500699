"""`te.auto_schedule`: writes the schedule of any tensor expression."""
