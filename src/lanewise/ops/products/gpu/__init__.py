"""Products, convolutions, pools and attention on a GPU."""
