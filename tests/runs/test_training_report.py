import json

import numpy as np

from gsnhv_jax import Segmenter
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.runs.training_report import report_model

RGB, LABELS, _ = generate_tissue(160, seed=0)
COUNT = LABELS.max()
IMAGE = LabelledImage(RGB, LABELS, np.r_[-1, np.zeros(COUNT - 1, int)], None, 0.25, ("a remark",))


def test_the_closing_report_has_scores_curves_the_confusion_matrix_and_the_worst_image(tmp_path):
    log = [
        {"step": 1, "train/loss": 2.0},
        {"step": 2, "train/loss": 1.0},
        {"step": 2, "validation/main/pq": 0.5},
    ]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in log))
    model = Segmenter.load()
    text = report_model(model, [Sample("a", "a", lambda: IMAGE)], ("inflammatory",), tmp_path, start=model)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert f"PQ {metrics['pq']:.3f} (from {metrics['pq']:.3f})" in text
    assert np.sum(metrics["confusion"][:-1]) == COUNT - 1
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (page.count("<polyline"), page.count("<img"), page.count("Confusion matrix")) == (2, 2, 1)
