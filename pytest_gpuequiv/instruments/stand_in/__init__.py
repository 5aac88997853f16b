"""A stand-in: this GPU poses as another card, and runs that card's code where it can."""
