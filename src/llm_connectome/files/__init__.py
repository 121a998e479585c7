"""Users' files, in and out: tables, graph files, notes, presets and exports."""
