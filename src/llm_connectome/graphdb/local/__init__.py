"""The Neo4j server that is fetched and started for a home folder."""
