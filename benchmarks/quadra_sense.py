"""Quadra Sense's comparisons on a finished run's held-out cases, for data too large to cross-validate.

    python benchmarks/quadra_sense.py RUN OPTIONS

OPTIONS are those that RUN was trained with. What a variant shares with it is reused, and the rest is added to
its stages. The variant without preprocessing is left out, as it shares nothing.
"""

import sys
from pathlib import Path

from gsnhv_jax import tune_process
from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.data.mitosis_mixture import hold_out, load_mixture
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.metrics import score_frames
from gsnhv_jax.mitosis.training.cache import StageCache
from gsnhv_jax.mitosis.training.classifier import Classifier
from gsnhv_jax.mitosis.training.proposals import Proposals
from gsnhv_jax.mitosis.training.validation import HeldOutEvidence, comparisons


def main(run: Path, options: list[str]) -> None:
    tune_process(training=True)
    parser = settings_parser(MitosisConfig, "train", "")
    config = parse_settings(MitosisConfig, parser, options)[1]
    frames = load_mixture(config.data).train
    held, cache = hold_out(frames, config.data), StageCache(run / "stages")
    print("| Variant | F1 | Precision | Recall | Recall on crops |\n|---|---|---|---|---|")
    for name, variant in comparisons(config).items():
        if variant.preprocess != config.preprocess:
            continue
        evidence = HeldOutEvidence(Classifier(Proposals(variant, frames, cache, held)), [held])
        weights, threshold = evidence.calibrate()
        scored = evidence.scored(held, weights)
        scores = score_frames(scored, [threshold] * len(scored), config.match_um)
        figures = (scores["f1"], scores["precision"], scores["recall"], scores["crops"]["recall"])
        print(f"| {name} |", *(f"{figure:.3f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
