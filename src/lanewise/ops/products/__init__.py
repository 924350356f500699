"""Matrix products, convolutions, pools and attention, around one register tile."""
