"""Nuclei segmentation and classification: targets, losses, post-processing, metrics, the predictor."""

__all__ = ["measure", "metrics", "network", "recipe", "sampler"]
