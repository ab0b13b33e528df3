# The bundled mitosis detector, on frames, crops and tissue without labels. START is a run of configs/mitosis_start.yaml.
#   gsnhv train --config configs/mitosis.yaml --data.root DATA --init START --out RUN
# With `--init default` it goes on from the bundled weights. Its data, cost and scores are in gsnhv_jax/weights/mitosis.md.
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
roi:
  rounds: 2
  loop: {steps: 2600, validate_every: 1000, optimizer: {learning_rate: 0.002}}
classifier:
  rounds: 3
  loop: {steps: 3700, validate_every: 2000, optimizer: {learning_rate: 0.0025}}
