"""What devices are called."""
