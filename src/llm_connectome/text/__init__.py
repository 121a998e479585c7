"""From a corpus to windows of token ids."""
