# A fleet for development: see docs/compose.md.
name: fnfleet

x-role: &role
  image: ${FNFLEET_IMAGE:-fnfleet:local}
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 35s
  # Whoever has the socket is root on the engine's machine, so another user would protect nothing.
  user: "0:0"
  cap_drop: [ALL]
  cap_add: [DAC_READ_SEARCH] # to read a mounted Docker config, which only its owner may
  security_opt: [no-new-privileges:true]
  read_only: true
  volumes:
    - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    - keys:/keys:ro
    - redis-password:/redis-password:ro
    - artifacts:/artifacts
  environment: &environment
    FNFLEET_REDIS: redis://redis:6379
    FNFLEET_REDIS_PASSWORD_FILE: /redis-password/password
    FNFLEET_REDIS_WAIT: 1m
    FNFLEET_SEAL_KEYS: /keys/seal-keys
    FNFLEET_ARTIFACT_DIR: /artifacts
    FNFLEET_BACKEND: docker
    FNFLEET_DOCKER_NETWORK: ${COMPOSE_PROJECT_NAME}_functions
    FNFLEET_POD_START_TIMEOUT: 5m # it includes the pull
    FNFLEET_HTTP: 127.0.0.1:9444
    AWS_ACCESS_KEY_ID: &s3-id ${S3_ACCESS_KEY_ID:-fnfleet} # for --blob-store, such as that of the profile s3
    AWS_SECRET_ACCESS_KEY: &s3-secret ${S3_SECRET_ACCESS_KEY:-only-for-development}
    # These come from your shell or from .env, if they are set there.
    FNFLEET_DEFAULT_IMAGE_PREFIX:
    FNFLEET_ALLOW_IMAGE:
    FNFLEET_PLAIN_HTTP_REGISTRY:
    FNFLEET_TAG_REFRESH:
    FNFLEET_RUNTIME_IMAGE:
    FNFLEET_LOG_LEVEL:
    FNFLEET_BLOB_STORE:
    FNFLEET_MAX_PAYLOAD:
  healthcheck:
    test: [CMD, fnfleet, probe]
    interval: 3s
    timeout: 5s
    retries: 20

services:
  # It makes Redis's password, unless there is one, and ends.
  redis-password:
    image: ${REDIS_IMAGE:-redis:7}
    entrypoint: [sh, -ec]
    command:
      - |
        cd /redis-password
        test -s password || od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >password
        echo "requirepass $$(cat password)" >redis.conf
    user: "0:0"
    network_mode: none
    volumes: [redis-password:/redis-password]

  redis:
    image: ${REDIS_IMAGE:-redis:7}
    command: [redis-server, /redis-password/redis.conf, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction, --hash-max-listpack-value, "128", --dir, /data]
    restart: unless-stopped
    volumes: [redis:/data, redis-password:/redis-password:ro]
    healthcheck:
      test: [CMD-SHELL, REDISCLI_AUTH=$$(cat /redis-password/password) redis-cli -e ping]
      interval: 2s
      retries: 30
    depends_on:
      redis-password: {condition: service_completed_successfully}

  # The store for large inputs and outputs. It makes a bucket at the first upload.
  s3:
    profiles: [s3]
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    entrypoint: [weed]
    # Only its S3 gateway listens beyond the container.
    command: [server, -dir=/data, -ip=127.0.0.1, -master.peers=none, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=0, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
    environment:
      AWS_ACCESS_KEY_ID: *s3-id
      AWS_SECRET_ACCESS_KEY: *s3-secret
    restart: unless-stopped
    volumes: [blobs:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, http://127.0.0.1:8333/healthz]
      interval: 2s
      retries: 30

  # It starts before the workers and stops after them, and so is the one to delete the functions' containers.
  scheduler:
    <<: *role
    command: [scheduler, --tear-down]
    build:
      context: .
      args: [GO_IMAGE]
    networks: [default, functions]
    depends_on:
      redis: {condition: service_healthy}
      s3: {condition: service_healthy, required: false}

  # It makes the key that seals inputs and results in Redis, unless there is one, and ends.
  keygen:
    <<: *role
    command: [keygen, /keys/seal-keys]
    restart: "no"
    network_mode: none
    volumes: [keys:/keys]
    healthcheck: {disable: true}
    depends_on: [scheduler] # which builds the image

  worker:
    <<: *role
    command: [worker]
    networks: [default, functions]
    deploy: {replicas: 2}
    depends_on:
      scheduler: {condition: service_started}
      keygen: {condition: service_completed_successfully}

  dispatcher:
    <<: *role
    command: [dispatcher]
    environment:
      <<: *environment
      # Open inside its network, which no function is on. The ports below are on loopback.
      FNFLEET_HTTP: :9444
      FNFLEET_LISTEN: :9445
      FNFLEET_INSECURE: "true"
      FNFLEET_ALLOW_HOST: ${FNFLEET_ALLOW_HOST:-dispatcher} # any name but this and localhost may be a web page's
      FNFLEET_ALLOW_CALLBACK:
    ports:
      - 127.0.0.1:${HTTP_PORT:-9444}:9444
      - 127.0.0.1:${GRPC_PORT:-9445}:9445
    depends_on: [worker]

networks:
  # Functions are on this one alone, and cannot reach Redis or the dispatcher.
  functions:

volumes:
  redis:
  redis-password:
  keys:
  artifacts:
  blobs:
