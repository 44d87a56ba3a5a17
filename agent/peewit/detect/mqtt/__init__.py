"""Direct checks on MQTT, and the names that its alerts carry."""
