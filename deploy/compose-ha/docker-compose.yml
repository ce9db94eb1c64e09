# A cluster that loses nothing with any one container. See docs/deployment.md.

x-container: &container
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Docker's DNS drops the name of a stopped container, and HDFS needs every name to resolve.
  extra_hosts:
    - zookeeper:10.213.70.10
    - journalnode-1:10.213.70.11
    - journalnode-2:10.213.70.12
    - journalnode-3:10.213.70.13
    - namenode-1:10.213.70.21
    - namenode-2:10.213.70.22
    - datanode-1:10.213.70.31
    - datanode-2:10.213.70.32
    - datanode-3:10.213.70.33

x-hdfs-environment: &hdfs-environment
  TIDEMILL_WEBHDFS: http://namenode-1:9870,http://namenode-2:9870
  TIDEMILL_HDFS_NAMESERVICE: tidemill
  HADOOP_USER_NAME: hadoop

x-hdfs: &hdfs
  <<: *container
  image: tidemill-hdfs
  pull_policy: never
  healthcheck:
    test: [CMD, check-hdfs]
    interval: 3s
    timeout: 10s
    start_period: 10m

x-journalnode: &journalnode
  <<: *hdfs
  command: journalnode
  # That service builds the image.
  depends_on: [zookeeper]

x-namenode: &namenode
  <<: *hdfs
  command: namenode
  depends_on:
    zookeeper: {condition: service_healthy}
    journalnode-1: {condition: service_healthy}
    journalnode-2: {condition: service_healthy}
    journalnode-3: {condition: service_healthy}

x-datanode: &datanode
  <<: *hdfs
  command: datanode
  depends_on: [zookeeper]

x-tidemill: &tidemill
  <<: *container
  image: tidemill
  pull_policy: never

x-coordinator: &coordinator
  <<: *tidemill
  depends_on:
    postgres: {condition: service_healthy}
    namenode-1: {condition: service_healthy}
    namenode-2: {condition: service_healthy}
    datanode-1: {condition: service_healthy}
    datanode-2: {condition: service_healthy}
    datanode-3: {condition: service_healthy}
  environment:
    <<: *hdfs-environment
    TIDEMILL_JOURNAL: postgresql://tidemill@postgres/tidemill?passfile=/secrets/pgpass
    TIDEMILL_CLUSTER: coordinator-1:7070,coordinator-2:7070
    TIDEMILL_TOKEN_FILE: /token/token
  volumes:
    - secrets:/secrets:ro
    - token:/token
  healthcheck:
    # Healthy means that the cluster has an active coordinator.
    test: [CMD, tidemill, workers]
    interval: 10s
    timeout: 30s
    start_period: 5m

x-worker: &worker
  <<: *tidemill
  # Longer than the worker's --drain-timeout.
  stop_grace_period: 70s
  depends_on:
    coordinator-1: {condition: service_healthy}
    coordinator-2: {condition: service_healthy}
  environment:
    <<: *hdfs-environment
    TIDEMILL_CLUSTER: coordinator-1:7070,coordinator-2:7070
    TIDEMILL_TOKEN_FILE: /token/token
  volumes:
    - token:/token:ro
  cpus: ${WORKER_CPUS:-1}
  mem_limit: ${WORKER_MEMORY:-2g}

services:
  # Generates the database's password on the first start, and exits.
  secrets:
    <<: *tidemill
    build: ../..
    restart: "no"
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        cd /secrets
        test -s pgpass && exit
        python -c 'import secrets; print(secrets.token_hex(24))' > password
        echo "postgres:*:*:tidemill:$$(cat password)" > pgpass
        sync password pgpass
    volumes:
      - secrets:/secrets

  postgres:
    image: postgres:18
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: tidemill
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes:
      - secrets:/secrets:ro
      - database:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tidemill]
      interval: 3s
      start_period: 5m

  coordinator-1:
    <<: *coordinator
    command: >-
      coordinator --state /state --store hdfs://tidemill/store --token-file /token/token
      --listen 0.0.0.0:7070 --web 0.0.0.0:7080
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7080:7080"]
  coordinator-2:
    <<: *coordinator
    command: >-
      coordinator --state /state --store hdfs://tidemill/store --token-file /token/token
      --listen 0.0.0.0:7070 --web 0.0.0.0:7081
    ports: ["127.0.0.1:7071:7070", "127.0.0.1:7081:7081"]

  # hdfs/conf/topology.txt pairs each worker's address with a DataNode's.
  worker-1:
    <<: *worker
    command: worker --listen 0.0.0.0:7071 --host-alias datanode-1
    networks: {default: {ipv4_address: 10.213.70.41}}
  worker-2:
    <<: *worker
    command: worker --listen 0.0.0.0:7071 --host-alias datanode-2
    networks: {default: {ipv4_address: 10.213.70.42}}
  worker-3:
    <<: *worker
    command: worker --listen 0.0.0.0:7071 --host-alias datanode-3
    networks: {default: {ipv4_address: 10.213.70.43}}

  # It only elects the active NameNode, which stays active while ZooKeeper is down.
  zookeeper:
    <<: *hdfs
    build: hdfs
    command: zookeeper
    hostname: zookeeper
    networks: {default: {ipv4_address: 10.213.70.10}}
    volumes: ["zookeeper:/hdfs"]

  journalnode-1:
    <<: *journalnode
    hostname: journalnode-1
    networks: {default: {ipv4_address: 10.213.70.11}}
    volumes: ["journalnode-1:/hdfs"]
  journalnode-2:
    <<: *journalnode
    hostname: journalnode-2
    networks: {default: {ipv4_address: 10.213.70.12}}
    volumes: ["journalnode-2:/hdfs"]
  journalnode-3:
    <<: *journalnode
    hostname: journalnode-3
    networks: {default: {ipv4_address: 10.213.70.13}}
    volumes: ["journalnode-3:/hdfs"]

  namenode-1:
    <<: *namenode
    hostname: namenode-1
    networks: {default: {ipv4_address: 10.213.70.21}}
    volumes: ["namenode-1:/hdfs"]
  namenode-2:
    <<: *namenode
    hostname: namenode-2
    networks: {default: {ipv4_address: 10.213.70.22}}
    volumes: ["namenode-2:/hdfs"]

  datanode-1:
    <<: *datanode
    hostname: datanode-1
    networks: {default: {ipv4_address: 10.213.70.31}}
    volumes: ["datanode-1:/hdfs"]
  datanode-2:
    <<: *datanode
    hostname: datanode-2
    networks: {default: {ipv4_address: 10.213.70.32}}
    volumes: ["datanode-2:/hdfs"]
  datanode-3:
    <<: *datanode
    hostname: datanode-3
    networks: {default: {ipv4_address: 10.213.70.33}}
    volumes: ["datanode-3:/hdfs"]

networks:
  default:
    ipam:
      config:
        - subnet: 10.213.70.0/24
          # For the containers that have no fixed address.
          ip_range: 10.213.70.128/25

volumes:
  secrets:
  token:
  database:
  zookeeper:
  journalnode-1:
  journalnode-2:
  journalnode-3:
  namenode-1:
  namenode-2:
  datanode-1:
  datanode-2:
  datanode-3:
