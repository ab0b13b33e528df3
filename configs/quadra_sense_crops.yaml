# Quadra Sense on the bundled detector's data, with its held-out cases. It changes configs/quadra_sense.yaml:
#   gsnhv train --config configs/quadra_sense.yaml --config configs/quadra_sense_crops.yaml --data.root DATA --out RUN
# Its scores are in docs/papers.md.
job: mitosis
data:
  sets:
    - {name: mitos14, path: mitos14, weight: 0.14}
    - {name: crops, path: mitosis_crops, weight: 0.59}
    - {name: consep, path: consep/Train/Images, mpp: 0.25, weight: 0.055, role: unlabelled}
    - {name: tnbc, path: tnbc, mpp: 0.25, weight: 0.025, role: unlabelled}
    - {name: nuinsseg, path: nuinsseg, mpp: 0.25, weight: 0.11, role: unlabelled}
    - {name: brca_m2c, path: brca_m2c/train, mpp: 0.5, weight: 0.08, role: unlabelled}
  validation_cases: ["03"]  # Of the five MITOS cases, one with mitoses enough to measure by.
folds: 0
comparison_folds: 0
roi:
  widths: [32, 64, 96, 128]
  patch: 48
  mosaic: 3
  rounds: 2
  loop: {steps: 3000, batch_size: 8}
candidates_per_mm2: 200
deep:
  loop: {steps: 4000, validate_every: 500}
classifier:
  loop: {steps: 100000, validate_every: 2000}
