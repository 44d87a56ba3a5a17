"""Follows MQTT connections, in the clear and under TLS."""
