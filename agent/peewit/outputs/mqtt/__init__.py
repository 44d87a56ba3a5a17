"""Delivery over MQTT: alerts wait in a spool until the broker has acknowledged them."""
