# A cluster on one machine, with Prometheus and Grafana. In this folder:
#
#   lockstep credentials secrets
#   OWNER=$(id -u) docker compose up
name: lockstep

x-lockstep: &lockstep
  image: lockstep
  # The coordinator's service builds it.
  pull_policy: never
  # Only their owner can read the secrets.
  user: ${OWNER:?set OWNER to the id of the user who made the secrets}
  environment:
    HOME: /tmp
    LOCKSTEP_COORDINATOR: coordinator:7117
    LOCKSTEP_CREDENTIALS: /secrets/cluster.json
  # The folder, since a mounted file would not follow a change of accounts.
  volumes: [&secrets ./secrets:/secrets:ro]
  restart: unless-stopped
  stop_grace_period: 45s

services:
  # A new volume belongs to root.
  state:
    image: debian:12-slim
    command: [chown, "${OWNER}", /state]
    volumes: [state:/state]

  coordinator:
    <<: *lockstep
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
    command: [coordinator, --listen=0.0.0.0:7117, --http=0.0.0.0:7118, --state=/state]
    depends_on: {state: {condition: service_completed_successfully}}
    ports: [127.0.0.1:7117:7117, 127.0.0.1:7118:7118]
    volumes: [*secrets, state:/state]

  worker:
    <<: *lockstep
    command: [worker, --listen=0.0.0.0:7117, --http=0.0.0.0:7118, "--threads=${THREADS:-2}"]
    depends_on: [coordinator]
    deploy: {replicas: "${WORKERS:-2}"}
    shm_size: 1gb

  server:
    <<: *lockstep
    command: [server, --listen=0.0.0.0:7117, --http=0.0.0.0:7118]
    depends_on: [coordinator]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/tmp/data]
    user: ${OWNER}
    secrets: [authority, prometheus]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: [127.0.0.1:3000:3000]
    volumes:
      - ./grafana-sources.yml:/etc/grafana/provisioning/datasources/lockstep.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/lockstep.yml:ro
      - ../grafana:/dashboards:ro

secrets:
  authority: {file: secrets/authority.pem}
  prometheus: {file: secrets/prometheus.token}

volumes:
  state:
