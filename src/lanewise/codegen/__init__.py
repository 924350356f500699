"""Target descriptions, and the generators that turn lowered IR into code for them."""
