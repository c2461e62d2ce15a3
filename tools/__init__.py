"""What the Makefile calls to build the site and the handout. They need the checkout, and are not installed."""
