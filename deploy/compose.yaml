# The passwords come from .env, beside this file. See docs/deploy.md.
name: callmend

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

services:
  callmend:
    <<: *confined
    build: {context: .., dockerfile: deploy/Dockerfile}
    init: true
    read_only: true
    tmpfs: [/tmp]
    ports: ["127.0.0.1:8787:8787"]
    environment:
      CALLMEND_CONFIG: /etc/callmend/config.yaml
      CALLMEND_POLICY: /etc/callmend/policy.yaml
      CALLMEND_STORE: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379
      CALLMEND_ADMIN_TOKEN: ${CALLMEND_ADMIN_TOKEN:?set it in deploy/.env}
      CALLMEND_WORKERS: ${CALLMEND_WORKERS:-1}
    env_file: [{path: keys.env, required: false}]
    # The folder, because a mounted file would stay the old one when an editor replaces it.
    volumes: ["./callmend:/etc/callmend:ro"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    stop_grace_period: 930s
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *confined
    image: redis:7.4-alpine
    user: redis
    read_only: true
    command: [redis-server, /etc/redis/redis.conf, --requirepass, "${REDIS_PASSWORD:?set it in deploy/.env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    volumes: ["./redis:/etc/redis:ro", "redis:/data"]
    healthcheck: {test: [CMD, redis-cli, -e, ping], interval: 5s, start_period: 2m}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.0.2
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: ["./grafana/provisioning:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]

volumes:
  redis:
  prometheus:
  grafana:
