# docs/deployment.md says what to put in .env.
name: agent-reach

x-reach: &reach
  build: .
  image: agent-reach
  pull_policy: never
  user: ${REACH_UID:?the owner of the project folder, as UID:GID}
  init: true # reaps what a killed sandbox leaves
  restart: unless-stopped
  stop_grace_period: 60s
  volumes:
    - ${REACH_PROJECT:?the path of a project folder}:/project
  environment:
    DATABASE_URL: postgresql://reach:${POSTGRES_PASSWORD:?letters and digits}@postgres/reach
    REACH_BROKER_URL: redis://redis/0
    REACH_SECRET_KEY: ${REACH_SECRET_KEY:?at least 32 random characters}
    REACH_ENCRYPTION_KEYS: ${REACH_ENCRYPTION_KEYS:?at least 32 random characters}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  server:
    <<: *reach
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    ports: ["127.0.0.1:8000:8000"] # for a proxy on this machine, which adds TLS
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      start_period: 60s
  worker:
    <<: *reach
    command: [worker]
    shm_size: 512m # for Chromium
    deploy: {replicas: 2}
  scheduler:
    <<: *reach
    command: [scheduler]
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=200]
    restart: unless-stopped
    environment:
      POSTGRES_USER: reach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, reach]
      interval: 3s
      retries: 20
  redis:
    image: redis:7
    command: [redis-server, --save, ""] # the database is the queue's truth
    restart: unless-stopped

volumes:
  database:
