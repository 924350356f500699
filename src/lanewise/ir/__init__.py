"""The intermediate representation: what every front end makes and every back end reads."""
