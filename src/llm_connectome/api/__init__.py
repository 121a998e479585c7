"""The GraphQL schema and its limits."""
