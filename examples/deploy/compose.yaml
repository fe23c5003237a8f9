# The server, Redis and two Celery workers. In this folder:
#   docker compose up --build --detach
#   docker compose exec server evflow token
name: evflow

x-evflow: &evflow
  build:
    context: ../..
    dockerfile: examples/deploy/Dockerfile
  init: true
  restart: unless-stopped
  depends_on: [redis]

services:
  server:
    <<: *evflow
    environment:
      EVFLOW_EXECUTOR: celery
      EVFLOW_CELERY_BROKER: redis://redis:6379/0
      EVFLOW_SERVER_URL: http://server:8080
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - data:/data
      - ./dags:/project/dags:ro
    stop_grace_period: 1m

  worker:
    <<: *evflow
    command: [evflow, worker]
    environment:
      EVFLOW_CELERY_BROKER: redis://redis:6379/0
    scale: 2

  # It needs no disk: the server sends again whatever Redis forgets.
  redis:
    image: redis:7-alpine
    command: [redis-server, --save, ""]
    restart: unless-stopped

volumes:
  data:
