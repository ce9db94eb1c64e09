# A coordinator and three workers: `docker compose up`. See docs/cluster.md.

x-container: &container
  image: tidemill
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *container
    build: .
    command: >-
      coordinator --state /state --store /store --token-file /token/token
      --listen 0.0.0.0:7070 --web 0.0.0.0:7080
    restart: unless-stopped
    ports:
      - 127.0.0.1:7070:7070
      - 127.0.0.1:7080:7080
    volumes:
      - state:/state
      - store:/store
      - token:/token
    healthcheck:
      test: [CMD, tidemill, workers]
      interval: 5s
      timeout: 20s
      retries: 6

  worker:
    <<: *container
    command: worker --listen 0.0.0.0:7071
    # Longer than the worker's --drain-timeout.
    stop_grace_period: 70s
    restart: unless-stopped
    depends_on:
      coordinator:
        condition: service_healthy
    environment:
      TIDEMILL_CLUSTER: coordinator:7070
      TIDEMILL_TOKEN_FILE: /token/token
    volumes:
      - token:/token:ro
    # A worker has one slot per CPU, and divides its memory among the slots.
    cpus: ${WORKER_CPUS:-1}
    mem_limit: ${WORKER_MEMORY:-2g}
    deploy:
      replicas: 3
    healthcheck:
      # Healthy means registered with the coordinator.
      test: [CMD-SHELL, 'tidemill workers --json | grep -qF "$$HOSTNAME"']
      interval: 15s
      timeout: 20s

  # The CLI, for a host that has only Docker: `docker compose run --rm client jobs`.
  client:
    <<: *container
    profiles: [client]
    environment:
      - HOME=/tmp
      - TIDEMILL_CLUSTER=coordinator:7070
      - TIDEMILL_TOKEN
    volumes:
      - .:/project
    working_dir: /project

volumes:
  state:
  store:
  token:
