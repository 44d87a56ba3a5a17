"""Feature selectors, each of which works in a scikit-learn `Pipeline`."""
