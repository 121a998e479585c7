"""Interventions on the running model, which test whether the connectome is causal. See docs/lesions.md."""

from llm_connectome.lesion.study import lesion

__all__ = ["lesion"]
