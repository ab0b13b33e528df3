# The bundled mitosis detector, on frames, crops and tissue without labels. It builds on two runs:
#   gsnhv train --config configs/mitosis_start.yaml --data.root DATA --out START
#   gsnhv train --config configs/quadra_sense_fast.yaml --data.path DATA/mitos14 --out PARTNER
#   gsnhv train --config configs/mitosis.yaml --data.root DATA --init START --partner PARTNER --out RUN
# Each leg, of about 30 minutes on two cores, goes on from the last: `--init default` alone from the bundled weights.
# See gsnhv_jax/weights/mitosis.md for cost and scores.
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
  rounds: 1
  loop: {steps: 4500, validate_every: 1500, optimizer: {learning_rate: 0.002}}
classifier:
  rounds: 2
  loop: {steps: 4200, validate_every: 2100, optimizer: {learning_rate: 0.002}}
recall_weight: 2
