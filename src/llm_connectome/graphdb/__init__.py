"""Neo4j, which serves a copy of each run. All Cypher is in this package."""
