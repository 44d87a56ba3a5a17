"""A streaming intrusion detector for small IoT gateways."""
