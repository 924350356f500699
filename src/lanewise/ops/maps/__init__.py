"""The kernel that stores a formula: all elementwise work, views, padding, gathers and scatters."""
