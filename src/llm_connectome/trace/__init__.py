"""What happens on one text: its attribution graph, and interventions on it."""
