# Neo4j, and the explorer with its GraphQL API, on loopback. docs/storage.md says how to use them.
services:
  neo4j:
    image: neo4j:2026.10.2-community
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    environment:
      NEO4J_AUTH: neo4j/${CONNECTOME_NEO4J_PASSWORD:?set it to 8 or more characters}
      # The same settings as the local server. src/llm_connectome/graphdb/local/server.py gives the reasons.
      NEO4J_server_default__advertised__address: 127.0.0.1
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_client_allow__telemetry: "false"
      NEO4J_server_fleet__discovery_enabled: "false"
      NEO4J_dbms_fleet__manager_enabled: "false"
      NEO4J_server_http_x__forward_enabled: "false"
      NEO4J_dbms_security_http__static__content__security__policy__header: >-
        default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval';
        connect-src 'self' ws://127.0.0.1:*; frame-ancestors 'none'
      NEO4J_dbms_security_allow__csv__import__from__file__urls: "false"
      NEO4J_internal_dbms_cypher__ip__blocklist: 0.0.0.0/0,::/0
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_server_memory_pagecache_size: 2g
      NEO4J_dbms_memory_transaction_total_max: 1200m
      NEO4J_db_memory_transaction_max: 800m
      NEO4J_db_tx__log_rotation_retention__policy: keep_none
      NEO4J_db_tx__log_preallocate: "false"
      NEO4J_db_relationship__grouping__threshold: "8"
      NEO4J_db_query_default__language: CYPHER_25
    volumes:
      - neo4j:/data
    stop_grace_period: 2m # For a clean stop, which an upgrade of the store should start from.
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:7474"]
      interval: 5s
      retries: 60

  api:
    build: .
    ports:
      - 127.0.0.1:8000:8000
    environment:
      CONNECTOME_NEO4J_URI: bolt://neo4j:7687
      CONNECTOME_NEO4J_PASSWORD: ${CONNECTOME_NEO4J_PASSWORD:?set it to 8 or more characters}
      CONNECTOME_API_TOKEN: ${CONNECTOME_API_TOKEN:?set it to 16 or more characters}
      CONNECTOME_HOME: /connectome
    volumes:
      - type: bind
        source: ${CONNECTOME_HOME:-~/.local/share/llm-connectome}/runs
        target: /connectome/runs
        read_only: true
        bind:
          create_host_path: false # Docker would make it as root, and you could then write no run.
    depends_on:
      neo4j:
        condition: service_healthy

volumes:
  neo4j:
