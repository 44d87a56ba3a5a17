# The demo's alerts, through a broker to a subscriber:
#   docker compose -f docker/compose.yaml up --build
# A live sensor on the host's network, publishing to a broker of your own:
#   PEEWIT_INTERFACES=eth0 PEEWIT_BROKER=mqtt://localhost docker compose -f docker/compose.yaml up -d --build sensor
name: peewit

x-peewit: &peewit
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  cap_drop: [ALL]

services:
  # Open to anyone, so it publishes no port: only the other containers reach it.
  broker:
    image: docker.io/library/eclipse-mosquitto:2
    command: mosquitto -c /mosquitto-no-auth.conf
    healthcheck:
      test: mosquitto_sub -t ready -E -W 2
      interval: 2s

  subscriber:
    image: docker.io/library/eclipse-mosquitto:2
    command: ["mosquitto_sub", "-h", "broker", "-q", "1", "-v", "-t", "peewit/+/alert/#"]
    depends_on:
      broker:
        condition: service_healthy

  demo:
    <<: *peewit
    command: demo --broker mqtt://broker:1883 --sensor demo
    healthcheck:
      disable: true
    depends_on:
      - subscriber

  sensor:
    <<: *peewit
    profiles: [live]
    network_mode: host
    cap_add: [NET_RAW]
    restart: unless-stopped
    environment:
      PEEWIT_INTERFACES: ${PEEWIT_INTERFACES:-eth0}
      PEEWIT_BROKER: ${PEEWIT_BROKER:-}
      PEEWIT_SENSOR: ${PEEWIT_SENSOR:-}
    volumes:
      - state:/var/lib/peewit

volumes:
  state:
